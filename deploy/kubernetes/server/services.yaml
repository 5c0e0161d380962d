apiVersion: v1
kind: Service
metadata:
  name: smcbandit-server
spec:
  ports:
    - name: http
      port: 9480
      targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  name: smcbandit-server-pods # for Prometheus, which must scrape each one
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 9480
      targetPort: http

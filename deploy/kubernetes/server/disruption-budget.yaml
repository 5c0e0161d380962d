apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: smcbandit-server
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: smcbandit-server

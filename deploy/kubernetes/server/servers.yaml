apiVersion: apps/v1
kind: Deployment
metadata:
  name: smcbandit-server
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # with Kafka down, only the old pods have the decisions
  template:
    spec:
      terminationGracePeriodSeconds: 40 # the sleep, the last requests, and server.flush_timeout
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: smcbandit-server
      containers:
        - name: server
          image: smcbandit:0.1.0
          args: [serve, --listen, "0.0.0.0:9480"]
          env:
            - name: SMCBANDIT_CONFIG
              value: /etc/smcbandit/settings/settings.toml
            - name: SMCBANDIT_LOG_FORMAT
              value: json
            - name: SMCBANDIT_SERVER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: smcbandit-server
                  key: token
          ports:
            - name: http
              containerPort: 9480
          resources:
            requests:
              cpu: "1" # a server uses one core at most
              memory: 1Gi
            limits:
              memory: 1Gi
          lifecycle:
            preStop: # until the Service has stopped sending it requests
              exec:
                command: [sleep, "5"]
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: settings
              mountPath: /etc/smcbandit/settings
              readOnly: true
            - name: kafka
              mountPath: /etc/smcbandit/kafka
              readOnly: true
            - name: scratch # Numba wants a folder that it can write to
              mountPath: /var/lib/smcbandit
      volumes:
        - name: settings
          configMap:
            name: smcbandit
        - name: kafka
          secret:
            secretName: smcbandit-kafka
            optional: true
            defaultMode: 0440
        - name: scratch
          emptyDir: {}

# One server with its SQLite store on a volume. docs/operations.md explains it.
apiVersion: v1
kind: Service
metadata:
  name: turnwire
spec:
  selector:
    app: turnwire
  ports:
    - name: grpc
      port: 50051
      appProtocol: kubernetes.io/h2c
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: turnwire
spec:
  serviceName: turnwire
  replicas: 1
  selector:
    matchLabels:
      app: turnwire
  template:
    metadata:
      labels:
        app: turnwire
    spec:
      # shutdown_grace, the last commit and the last spans, with time to spare.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # They would add TURNWIRE_* variables of their own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Otherwise each mount would make the store readable by its group again.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: turnwire
          image: turnwire:0.1.0
          args: [serve, --model, "anthropic:claude-sonnet-4-5", --metrics, "0.0.0.0:9464"]
          envFrom:
            # TURNWIRE_API_KEYS and ANTHROPIC_API_KEY
            - secretRef:
                name: turnwire
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            grpc: { port: 50051, service: liveness }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: { port: 50051, service: liveness }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi

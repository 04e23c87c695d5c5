# Set `image` to where you pushed it, and `claimName` to a volume with your data that every pod can read.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: queuesvc
  labels:
    app.kubernetes.io/name: queuesvc
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      app.kubernetes.io/name: queuesvc
  template:
    metadata:
      labels:
        app.kubernetes.io/name: queuesvc
    spec:
      # A Service named queuesvc would otherwise add QUEUESVC_* variables, which are the daemon's settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: queuesvc
      containers:
        - name: daemon
          image: your-registry.invalid/queuesvc:your-tag
          args: [queuesvc, serve, /data, --bind, "tcp://0.0.0.0:5555", --http, "0.0.0.0:8080"]
          env:
            - name: QUEUESVC_TOKEN
              valueFrom:
                secretKeyRef: { name: queuesvc, key: token }
            - { name: QUEUESVC_LOG_FORMAT, value: json }
            # Below the volume's sizeLimit, past which the pod is evicted.
            - { name: QUEUESVC_CACHE_DIR_SIZE, value: 16GiB }
          ports:
            - { name: batches, containerPort: 5555 }
            - { name: http, containerPort: 8080 }
          # The daemon takes its number of workers from the CPU limit, and its cache's size from the memory limit.
          resources:
            requests: { cpu: "8", memory: 16Gi }
            limits: { cpu: "8", memory: 16Gi }
          # Half an hour, for the first index of a large dataset on slow storage.
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data, readOnly: true }
            - { name: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: queuesvc-data, readOnly: true }
        - name: cache
          emptyDir: { sizeLimit: 20Gi }
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }

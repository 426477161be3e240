# The job of examples/cluster. It needs no volume, Service or operator. See docs/cluster.md.
# Untested: no Kubernetes was at hand.
#
#   eddy plugin build plugins/regulator --output regulator.wasm
#   kubectl create configmap regulate --from-file=examples/cluster/job.toml --from-file=regulator.wasm
#   kubectl create secret generic regulate --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f deploy/kubernetes
apiVersion: apps/v1
kind: Deployment
metadata:
  name: regulate
spec:
  # More than there are partitions only wait.
  replicas: 3
  # Two versions of a job may not be in one group.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: regulate
  template:
    metadata:
      labels:
        app: regulate
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Longer than limits.stop_time, 10 s by default, and 2 s to leave the group.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: regulate
      containers:
        - name: eddy
          # Built from the Dockerfile, and pushed to your registry.
          image: eddy:0.1.0
          args: [run, /job/job.toml, --workers=2, "--metrics=0.0.0.0:9464", --log-json]
          env:
            - { name: REGULATOR, value: /job/regulator.wasm }
            - { name: BROKERS, value: "kafka:9092" }
            - { name: STATE, value: "s3://eddy/regulate" }
            - { name: AWS_REGION, value: us-east-1 }
            - { name: EDDY_CACHE_DIR, value: /cache }
          envFrom:
            # With a workload identity there is no need for it.
            - secretRef: { name: regulate, optional: true }
          ports:
            - { name: metrics, containerPort: 9464 }
          # Plugins are compiled before the port opens.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          # Ready once the group has taken it in, with or without partitions.
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
          resources:
            requests: { cpu: "2", memory: 1Gi }
            # Enough for the partitions that it may inherit, too.
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: job, mountPath: /job, readOnly: true }
            - { name: cache, mountPath: /cache }
      volumes:
        - name: job
          configMap: { name: regulate }
        - name: cache
          emptyDir: {}

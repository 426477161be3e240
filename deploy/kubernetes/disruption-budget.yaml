# Draining nodes moves one process's partitions at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: regulate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: regulate

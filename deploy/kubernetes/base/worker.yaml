apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing-worker
spec:
  # No `replicas`: KEDA owns the number, and each apply would reset it.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  # Lets one rebalance finish before the next pod causes another.
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: worker
      containers:
        - name: onceward
          args: [run, "billing:app"]
          env:
            - name: OTEL_SERVICE_NAME
              value: billing-worker
          # No CPU limit: a throttled worker can renew its leases late.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 512Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: billing-worker
spec:
  # `minAvailable: 1` would block a node's drain whenever KEDA has scaled down to one.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: worker

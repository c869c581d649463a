# Every worker recovers too. This one gives verdicts when no worker is alive, so one replica is enough.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing-recovery
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: recovery
  template:
    metadata:
      labels:
        app.kubernetes.io/component: recovery
    spec:
      containers:
        - name: onceward
          args: [recover, "billing:app"]
          env:
            - name: OTEL_SERVICE_NAME
              value: billing-recovery
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 256Mi}

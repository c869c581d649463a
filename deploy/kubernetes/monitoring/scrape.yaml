apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: billing
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: billing
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s

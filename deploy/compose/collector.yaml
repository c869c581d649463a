# The tests run this same file in a real Collector, and move both endpoints to loopback.
# A component added here must be added to tests/collector/main.go too.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:COLLECTOR_LISTEN:-0.0.0.0:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch:
    timeout: 200ms

exporters:
  otlp_http:
    endpoint: ${env:COLLECTOR_EXPORT_TO:-http://jaeger:4318}
    # Jaeger is on the same host, so compressing would only cost CPU.
    compression: none

service:
  telemetry:
    metrics:
      # Nothing scrapes them, and their fixed port would keep two Collectors off one host.
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http]

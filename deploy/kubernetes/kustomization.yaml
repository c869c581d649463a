# Start here: name your image and your brokers, and drop a component whose operator you do not run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: billing
resources:
  - base
images:
  - name: billing
    newName: example/billing
    newTag: 1.0.0
# The name gets a hash of these values, so changing one rolls the pods.
configMapGenerator:
  - name: billing-settings
    literals:
      - ONCEWARD_BOOTSTRAP=kafka.kafka.svc:9093
      - ONCEWARD_SECURITY_PROTOCOL=SASL_SSL
      - ONCEWARD_SASL_MECHANISM=SCRAM-SHA-512
      - ONCEWARD_PARTITIONS=12
      - ONCEWARD_DRAIN_SECONDS=20
      - OTEL_EXPORTER_OTLP_ENDPOINT=http://otel-collector.observability.svc:4318
      - OTEL_TRACES_SAMPLER=parentbased_traceidratio
      - OTEL_TRACES_SAMPLER_ARG=0.01
      # Prometheus scrapes the metrics.
      - OTEL_METRICS_EXPORTER=none
components:
  - keda
  - monitoring

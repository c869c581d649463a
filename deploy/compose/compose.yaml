# A worker group on one machine, for trying things out: one broker, no TLS, a known password.
name: onceward

x-onceward: &onceward
  build: ../..
  volumes:
    - ../app:/app:ro
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # The process exits within the drain time plus 8 s. Docker's default of 10 s would kill it in mid-drain.
  stop_grace_period: 35s
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz', timeout=3)"]
    interval: 10s
    timeout: 5s
    start_period: 30s
  depends_on:
    kafka: {condition: service_healthy}
    postgres: {condition: service_healthy}
    collector: {condition: service_started}

x-settings: &settings
  ONCEWARD_BOOTSTRAP: kafka:19092
  ONCEWARD_JOURNAL: postgresql://onceward:onceward@postgres/onceward
  ONCEWARD_PARTITIONS: "12"
  ONCEWARD_DRAIN_SECONDS: "20"
  ONCEWARD_HTTP: 0.0.0.0:8080
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
  # Jaeger takes only traces. Metrics are on /metrics.
  OTEL_METRICS_EXPORTER: none

services:
  worker:
    <<: *onceward
    command: [run, "billing:app"]
    environment:
      <<: *settings
      OTEL_SERVICE_NAME: billing-worker
    deploy:
      replicas: 3

  recovery:
    <<: *onceward
    command: [recover, "billing:app"]
    environment:
      <<: *settings
      OTEL_SERVICE_NAME: billing-recovery

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A broker tells clients where to come back, and that differs inside and outside the network.
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      # Otherwise an early producer would create the commands topic with one partition.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: onceward
      POSTGRES_PASSWORD: onceward
    volumes:
      - journal:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that initialises the database answers on the socket and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, onceward]
      interval: 2s
      start_period: 60s

  collector:
    image: otel/opentelemetry-collector:0.165.0
    command: [--config, /etc/collector.yaml]
    ports: ["127.0.0.1:4318:4318"]
    volumes:
      - ./collector.yaml:/etc/collector.yaml:ro
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.15.0
    ports: ["127.0.0.1:16686:16686"]

# Remove both or neither: a worker refuses topics that belong to another journal.
volumes:
  kafka:
  journal:

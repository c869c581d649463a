# For `promtool test rules`. deploy/validate.sh extracts rules.yaml from the rendered manifests.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a doubt warns after five minutes, pages after an hour, and clears when resolved
    interval: 1m
    input_series:
      - {series: 'onceward_doubt_age_seconds{app="billing", instance="a"}', values: 0+60x70 0x10}
      - {series: 'onceward_doubt_age_seconds{app="billing", instance="b"}', values: 0+60x70 0x10}
    alert_rule_test:
      - {alertname: OncewardCommandInDoubt, eval_time: 4m}
      - alertname: OncewardCommandInDoubt
        eval_time: 6m
        exp_alerts:
          - exp_labels: {app: billing, severity: warning}
            exp_annotations: {summary: A command has been in doubt for over 5 minutes.}
      - {alertname: OncewardDoubtUnresolved, eval_time: 59m}
      - alertname: OncewardDoubtUnresolved
        eval_time: 61m
        exp_alerts:
          - exp_labels: {app: billing, severity: critical}
            exp_annotations:
              summary: A command has been in doubt for over an hour. Decide it with `onceward resolve`.
      - {alertname: OncewardCommandInDoubt, eval_time: 72m}

  - name: a lasting hold warns once, however many processes report it
    interval: 1m
    input_series:
      - {series: 'onceward_sessions_held{app="billing", instance="a"}', values: 1x20}
      - {series: 'onceward_sessions_held{app="billing", instance="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: OncewardSessionHeld, eval_time: 14m}
      - alertname: OncewardSessionHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {app: billing, severity: warning}
            exp_annotations:
              summary: A session is held, and its commands wait. Mend its hook, or use `onceward release`.

  - name: only a worker with a backlog and no answers is stalled
    interval: 1m
    input_series:
      - {series: 'onceward_lag{app="billing", instance="stuck", partition="0"}', values: 9x20}
      - {series: 'onceward_commands_total{app="billing", instance="stuck"}', values: 7x20}
      - {series: 'onceward_lag{app="billing", instance="never-answered", partition="1"}', values: 9x20}
      - {series: 'onceward_lag{app="billing", instance="busy", partition="2"}', values: 9x20}
      - {series: 'onceward_commands_total{app="billing", instance="busy"}', values: 0+5x20}
      - {series: 'onceward_lag{app="billing", instance="replaying", partition="3"}', values: 9x20}
      - {series: 'onceward_duplicates_total{app="billing", instance="replaying"}', values: 0+5x20}
      - {series: 'onceward_lag{app="billing", instance="rejecting", partition="4"}', values: 9x20}
      - {series: 'onceward_rejections_total{app="billing", instance="rejecting"}', values: 0+5x20}
      - {series: 'onceward_lag{app="billing", instance="idle", partition="5"}', values: 0x20}
    alert_rule_test:
      - {alertname: OncewardWorkerStalled, eval_time: 4m}
      - alertname: OncewardWorkerStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {app: billing, instance: stuck, severity: critical}
            exp_annotations: {summary: The worker has a backlog and settles nothing.}
          - exp_labels: {app: billing, instance: never-answered, severity: critical}
            exp_annotations: {summary: The worker has a backlog and settles nothing.}

  - name: only an outbox that never shrinks is stalled
    interval: 1m
    input_series:
      - {series: 'onceward_outbox_depth{app="billing", instance="stuck"}', values: 1+3x12}
      - {series: 'onceward_outbox_depth{app="billing", instance="busy"}', values: 5 9 4 8 3 9 2 7 4 8 3 6 5}
      - {series: 'onceward_outbox_depth{app="billing", instance="idle"}', values: 0x12}
      - {series: 'onceward_outbox_depth{app="billing", instance="gone"}', values: 4x9 stale}
    alert_rule_test:
      - alertname: OncewardOutboxStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {app: billing, instance: stuck, severity: warning}
            exp_annotations: {summary: Answers are durable but are not reaching Kafka.}

  - name: a partition that moves is fine, and one that nobody takes is not
    interval: 1m
    input_series:
      - {series: 'onceward_lag{app="billing", instance="a", partition="0"}', values: 0x4 stale}
      - {series: 'onceward_lag{app="billing", instance="b", partition="0"}', values: _x6 0x20}
      - {series: 'onceward_lag{app="billing", instance="a", partition="1"}', values: 0x4 stale}
    alert_rule_test:
      - {alertname: OncewardPartitionUnheld, eval_time: 8m}
      - alertname: OncewardPartitionUnheld
        eval_time: 12m
        exp_alerts:
          - exp_labels: {app: billing, partition: "1", severity: critical}
            exp_annotations: {summary: No worker holds the partition.}

  - name: an idle recovery consumer does not count as a worker
    interval: 1m
    input_series:
      - {series: 'onceward_leases_held{app="billing", instance="a"}', values: 12x9 stale}
      - {series: 'onceward_leases_held{app="billing", instance="recovery"}', values: 0x20}
    alert_rule_test:
      - {alertname: OncewardNoWorker, eval_time: 12m}
      - alertname: OncewardNoWorker
        eval_time: 16m
        exp_alerts:
          - exp_labels: {app: billing, severity: critical}
            exp_annotations: {summary: "No worker holds a lease, or none is being scraped."}

  - name: only a lasting pause warns
    interval: 1m
    input_series:
      - {series: 'onceward_kind_paused{app="billing", instance="a", kind="charge"}', values: 1x10}
      - {series: 'onceward_kind_paused{app="billing", instance="a", kind="ship"}', values: 0x4 1x5}
    alert_rule_test:
      - alertname: OncewardKindPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {app: billing, kind: charge, severity: warning}
            exp_annotations: {summary: Commands of this kind are not being run.}

apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: billing
spec:
  groups:
    - name: onceward
      rules:
        # By age and not by count, since a reconcile hook ends most doubts unaided.
        - alert: OncewardCommandInDoubt
          expr: max by (app) (onceward_doubt_age_seconds{app="billing"}) > 300
          labels: {severity: warning}
          annotations:
            summary: A command has been in doubt for over 5 minutes.

        - alert: OncewardDoubtUnresolved
          expr: max by (app) (onceward_doubt_age_seconds{app="billing"}) > 3600
          labels: {severity: critical}
          annotations:
            summary: A command has been in doubt for over an hour. Decide it with `onceward resolve`.

        # A held session's commands are parked, so no lag shows it. Every process reports the whole app's count.
        - alert: OncewardSessionHeld
          expr: max by (app) (onceward_sessions_held{app="billing"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A session is held, and its commands wait. Mend its hook, or use `onceward release`.

        # By instance, or healthy workers would hide a stuck one. `unless`, since a worker that has
        # never answered has no counter to compare.
        - alert: OncewardWorkerStalled
          expr: |
            sum by (app, instance) (onceward_lag{app="billing"}) > 0
              unless on (app, instance) rate(onceward_commands_total[5m]) > 0
              unless on (app, instance) rate(onceward_duplicates_total[5m]) > 0
              unless on (app, instance) rate(onceward_rejections_total[5m]) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The worker has a backlog and settles nothing.

        # A busy outbox is seldom empty, but its depth falls now and then. `resets` counts the falls.
        - alert: OncewardOutboxStalled
          expr: |
            min_over_time(onceward_outbox_depth{app="billing"}[5m]) > 0
              and resets(onceward_outbox_depth[5m]) == 0
              and onceward_outbox_depth
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Answers are durable but are not reaching Kafka.

        # Only its holder reports a partition's lag, so without one the lag vanishes instead of growing.
        - alert: OncewardPartitionUnheld
          expr: |
            count by (app, partition) (last_over_time(onceward_lag{app="billing"}[1d]))
              unless on (app, partition) onceward_lag
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No worker holds the partition.

        - alert: OncewardNoWorker
          expr: absent(onceward_leases_held{app="billing"} > 0)
          for: 5m
          labels: {severity: critical, app: billing}
          annotations:
            summary: No worker holds a lease, or none is being scraped.

        - alert: OncewardKindPaused
          expr: max by (app, kind) (onceward_kind_paused{app="billing"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Commands of this kind are not being run.

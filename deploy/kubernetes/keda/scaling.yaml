apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing-worker
spec:
  scaleTargetRef:
    name: billing-worker
  # Never 0. Timers, retries, owed turns and parked commands are in the journal, and show as no lag.
  minReplicaCount: 1
  # A worker beyond the number of partitions would hold none.
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each step is a rebalance, so shrink slowly.
        scaleDown:
          stabilizationWindowSeconds: 300
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  triggers:
    - type: kafka
      # bootstrapServers is copied in from ONCEWARD_BOOTSTRAP.
      metadata:
        consumerGroup: billing
        topic: billing.commands
        lagThreshold: "1000"
        # Where a worker starts when the group has no offset.
        offsetResetPolicy: earliest
        # More workers cannot help a partition whose offset does not move.
        excludePersistentLag: "true"
        tls: enable
        sasl: scram_sha512
      authenticationRef:
        name: billing-kafka
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: billing-kafka
spec:
  secretTargetRef:
    - {parameter: username, name: billing-secrets, key: ONCEWARD_SASL_USERNAME}
    - {parameter: password, name: billing-secrets, key: ONCEWARD_SASL_PASSWORD}

apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaling.yaml
replacements:
  - source:
      kind: ConfigMap
      name: billing-settings
      fieldPath: data.ONCEWARD_BOOTSTRAP
    targets:
      - select:
          kind: ScaledObject
        fieldPaths:
          - spec.triggers.0.metadata.bootstrapServers
        options:
          create: true

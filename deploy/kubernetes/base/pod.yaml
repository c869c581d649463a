# What the workers and the recovery consumer share. It is patched into both Deployments.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # The process exits within ONCEWARD_DRAIN_SECONDS plus 8 s. A kill before then leaves commands in doubt.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # A Service named onceward would otherwise add ONCEWARD_* variables of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: onceward
          image: billing
          envFrom:
            - configMapRef:
                name: billing-settings
          env:
            - name: ONCEWARD_HTTP
              value: 0.0.0.0:8080
            - name: ONCEWARD_SECRETS_DIR
              value: /etc/onceward
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: secrets, mountPath: /etc/onceward, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret:
            secretName: billing-secrets
            defaultMode: 0440
        - name: tmp
          emptyDir:
            sizeLimit: 64Mi

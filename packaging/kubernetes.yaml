# Two hosts on PostgreSQL. docs/production.md says which secrets to make first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock
spec:
  replicas: 2
  selector:
    matchLabels: { app: penstock }
  template:
    metadata:
      labels: { app: penstock }
    spec:
      # The pause before SIGTERM, then `shutdown_grace`, and time to spare.
      terminationGracePeriodSeconds: 50
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: penstock
          image: penstock
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            - name: PENSTOCK_STORE
              valueFrom: { secretKeyRef: { name: penstock-store, key: url } }
            - { name: PENSTOCK_SECRETS_DIR, value: /etc/penstock/secrets }
            - { name: PENSTOCK_SHUTDOWN_GRACE, value: 30s }
            - { name: PENSTOCK_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 7878 }
          # A host that is upgrading a large store answers nothing until that is done.
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 300 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 5 }
          # The service goes on sending requests for a moment after a pod is told to stop.
          lifecycle: { preStop: { exec: { command: [sleep, '5'] } } }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: secrets, mountPath: /etc/penstock/secrets, readOnly: true }
            - { name: home, mountPath: /var/lib/penstock, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: secrets, secret: { secretName: penstock-secrets, optional: true } }
        # It is mounted read-only, so that no host makes a first token that would be lost with its pod.
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: penstock
spec:
  selector: { app: penstock }
  ports:
    - { name: http, port: 7878, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: penstock }

apiVersion: apps/v1
kind: Deployment
metadata:
  name: weirgate
  labels: { app.kubernetes.io/name: weirgate }
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: weirgate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: weirgate }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      # More than drain_delay + drain_timeout. The gateway does its own waiting, so there is no preStop hook.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: weirgate }
      containers:
        - name: weirgate
          image: weirgate
          args: [serve, --config, /etc/weirgate/weirgate.toml]
          envFrom:
            - secretRef: { name: weirgate }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          # Neither probe fails when Redis does, so its outage cannot take the whole fleet out of service.
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # Not a subPath, which the kubelet never updates.
            - { name: config, mountPath: /etc/weirgate, readOnly: true }
      volumes:
        - name: config
          configMap: { name: weirgate }
---
apiVersion: v1
kind: Service
metadata:
  name: weirgate
  labels: { app.kubernetes.io/name: weirgate }
spec:
  selector: { app.kubernetes.io/name: weirgate }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weirgate
  labels: { app.kubernetes.io/name: weirgate }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: weirgate }

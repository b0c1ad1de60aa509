apiVersion: apps/v1
kind: Deployment
metadata:
  name: offshoot
  namespace: offshoot
spec:
  # One leads; the other keeps its caches warm and takes over.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: offshoot
  template:
    metadata:
      labels:
        app.kubernetes.io/name: offshoot
    spec:
      serviceAccountName: offshoot
      # Kyverno's account turns this off by default.
      automountServiceAccountToken: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: offshoot
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: offshoot
          image: offshoot
          args:
            - run
            - --namespace=$(POD_NAMESPACE)
            - --listen=:8000
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 8000
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 48Mi
            limits:
              cpu: "1"
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]

{{- $image := .Values.image }}
{{- $webhook := .Values.webhook -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offshoot
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: offshoot
  template:
    metadata:
      labels:
        app.kubernetes.io/name: offshoot
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "offshoot.serviceAccount" . }}
      # Kyverno's account turns this off by default.
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext: {{- include "offshoot.podSecurityContext" . | nindent 8 }}
      containers:
        - name: offshoot
          image: "{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}"
          {{- with $image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: {{- include "offshoot.args" . | nindent 12 }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.namespace
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8000
            {{- if eq .Values.install "webhook" }}
            - name: webhook
              containerPort: {{ int $webhook.port }}
            {{- end }}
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
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "offshoot.securityContext" . | nindent 12 }}
      {{- if or $webhook.certificateSecret $webhook.clientCAConfigMap }}
          volumeMounts:
            {{- if $webhook.certificateSecret }}
            - {name: certificate, mountPath: /etc/offshoot/certificate, readOnly: true}
            {{- end }}
            {{- if $webhook.clientCAConfigMap }}
            - {name: client-ca, mountPath: /etc/offshoot/client-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- with $webhook.certificateSecret }}
        - name: certificate
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with $webhook.clientCAConfigMap }}
        - name: client-ca
          configMap:
            name: {{ quote . }}
        {{- end }}
      {{- end }}

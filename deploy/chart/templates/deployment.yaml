{{- if include "coppice.runsOperator" . }}
{{- $image := include "coppice.image" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "coppice.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "coppice.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "coppice.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "coppice.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "coppice.name" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: {{ $image | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [coppice]
        args:
        - operator
        - {{ printf "--image=%s" $image | quote }}
        - --image-pull-policy={{ .Values.image.pullPolicy }}
        - --controllers={{ join "," .Values.controllers }}
        - --check-interval={{ .Values.checkInterval }}
        - --leader-elect
        - --leader-election-namespace={{ .Release.Namespace }}
        - --health-probe-bind-address=:8081
        - --metrics-bind-address=:8080
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /healthz, port: 8081}
          initialDelaySeconds: 15
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}

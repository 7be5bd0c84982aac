{{- if (.Values.agent).enabled }}
{{- $agent := .Values.agent }}
{{- $export := required "agent.export is missing: give the export's name" $agent.export }}
{{- $name := $agent.name | default (printf "%s-syncagent" $export) }}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" $name) }}
{{- fail (printf "agent.name cannot be %q: give the agent name that coppice connect has printed" $name) }}
{{- end }}
{{- if eq (empty $agent.kubeconfig) (empty $agent.existingSecret) }}
{{- fail "give either agent.kubeconfig or agent.existingSecret" }}
{{- end }}
{{- $secret := $agent.existingSecret | default (printf "%s-kubeconfig" $name) }}
{{- $labels := dict "app.kubernetes.io/name" "coppice-agent" "app.kubernetes.io/instance" $name }}
{{- /* These are the files from which coppice connect makes its manifest. */}}
{{- range list "policy" "roles" }}
---
{{ $.Files.Get (printf "agent/%s.yaml" .) | replace "${AGENT}" $name | replace "${NAMESPACE}" $.Release.Namespace }}
{{- end }}
{{- with $agent.kubeconfig }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret | quote }}
  namespace: {{ $.Release.Namespace | quote }}
data:
  kubeconfig: {{ b64enc . | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coppice-agent-{{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ hasKey $agent "replicas" | ternary $agent.replicas 2 }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
      annotations:
        {{- /* A running agent takes up a new token, but not a new address or authority. */}}
        coppice.dev/server: {{ ($agent.kubeconfig | default "" | fromYaml).clusters | toJson | sha256sum | trunc 16 | quote }}
        {{- with $agent.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: coppice-agent-{{ $name }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: agent
        image: {{ include "coppice.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [coppice]
        args:
        - agent
        - {{ printf "--apiexportendpointslice-ref=%s" $export | quote }}
        - --kcp-kubeconfig=/etc/coppice/kubeconfig
        - --namespace={{ .Release.Namespace }}
        - --agent-name={{ $name }}
        - --enable-leader-election
        - --health-address=:8081
        - --metrics-address=:8080
        {{- with $agent.publishedResourceSelector }}
        - {{ printf "--published-resource-selector=%s" . | quote }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /healthz, port: 8081}
          initialDelaySeconds: 15
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
        resources: {{- toYaml $agent.resources | nindent 10 }}
        volumeMounts:
        - {name: kubeconfig, mountPath: /etc/coppice, readOnly: true}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      volumes:
      - name: kubeconfig
        secret: {secretName: {{ $secret | quote }}}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
      {{- with index $agent $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}

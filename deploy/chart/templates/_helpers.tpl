{{- define "coppice.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-operator" .Release.Name }}{{ end -}}
{{- end }}

{{- define "coppice.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "coppice.labels" -}}
{{ include "coppice.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The resource of a controller. */}}
{{- define "coppice.resource" -}}
{{- if eq . "frontproxy" }}frontproxies{{ else }}{{ . }}s{{ end -}}
{{- end }}

{{- define "coppice.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* It is empty for no. An upgrade with --reuse-values may have no such value. */}}
{{- define "coppice.runsOperator" -}}
{{- if ne (toString (.Values.operator).enabled) "false" }}true{{ end -}}
{{- end }}

{{- with .Values.monitoring }}
{{- if .rules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "coppice.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (deepCopy (.labels | default dict)) (include "coppice.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- $.Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "coppice.name" $ }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (deepCopy (.labels | default dict)) (dict "grafana_dashboard" "1") (include "coppice.labels" $ | fromYaml) | toYaml | nindent 4 }}
data:
  coppice.json: {{ $.Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
{{- end }}

apiVersion: example.io/v1
kind: Shop
metadata:
  name: {{ .Release.Name }}
spec:
  shelves: {{ .Values.shelves }}
---
apiVersion: v1
kind: Secret
metadata:
  name: till
stringData:
  code: "1234"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: opening
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
data:
  revision: {{ .Release.Revision | quote }}
{{- if .Values.audited }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: auditor
rules:
- {apiGroups: [example.io], resources: [shops], verbs: [get]}
{{- end }}

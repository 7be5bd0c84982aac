{{- /* They are templates, and not in crds/, so that an upgrade updates them. */}}
{{- if .Values.installCRDs }}
{{- $kinds := .Values.controllers }}
{{- /* Each of the other controllers reads the three kinds of members. */}}
{{- if without $kinds "workspaceobject" }}{{ $kinds = concat $kinds (list "rootshard" "shard" "frontproxy") | uniq }}{{ end }}
{{- range $kinds }}
{{- $crd := $.Files.Get (printf "definitions/operator.kcp.io_%s.yaml" (include "coppice.resource" .)) | fromYaml }}
{{- /* Deleting a CRD would delete its objects, and those their workspaces. */}}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata.annotations "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

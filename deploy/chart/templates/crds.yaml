{{- /* They are templates, and not in crds/, so that an upgrade updates them. */}}
{{- if .Values.installCRDs }}
{{- $kinds := .Values.controllers }}
{{- /* Each of the other controllers reads the three kinds of members. */}}
{{- if without $kinds "workspaceobject" }}{{ $kinds = concat $kinds (list "rootshard" "shard" "frontproxy") | uniq }}{{ end }}
{{- $files := list }}
{{- if include "coppice.runsOperator" . }}
{{- range $kinds }}{{ $files = append $files (printf "operator.kcp.io_%s" (include "coppice.resource" .)) }}{{ end }}
{{- end }}
{{- if (.Values.agent).enabled }}{{ $files = append $files "syncagent.kcp.io_publishedresources" }}{{ end }}
{{- range $files }}
{{- $crd := $.Files.Get (printf "definitions/%s.yaml" .) | fromYaml }}
{{- /* Deleting a CRD would delete its objects, and those their workspaces. */}}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata.annotations "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

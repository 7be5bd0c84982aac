#!/bin/sh
# Plays the provider for the tenant's guide: exports Gadgets from root:factory, and lets every user bind them.
set -eu
export KUBECONFIG=.coppice/admin.kubeconfig

coppice create workspace factory
coppice export gadgets -w factory -f examples/gadgets/crd.yaml --claim secrets:get,list,watch/app=gadgets
coppice exec factory -- kubectl apply -f - <<END
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bind-gadgets}
rules: [{apiGroups: [apis.kcp.io], resources: [apiexports], resourceNames: [gadgets], verbs: [bind]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bind-gadgets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bind-gadgets}
subjects: [{kind: Group, name: "system:authenticated"}]
END

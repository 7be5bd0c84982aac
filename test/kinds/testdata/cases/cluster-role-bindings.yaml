url: /apis/rbac.authorization.k8s.io/v1/clusterrolebindings
sample:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: sample}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: absent}
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: staff}, {kind: ServiceAccount, namespace: a, name: robot}]
steps:
- {do: "POST $url", with: {roleRef: {kind: Role}}, code: 422}
- {do: "POST $url", with: {subjects: [{kind: ServiceAccount, name: robot}]}, code: 422}

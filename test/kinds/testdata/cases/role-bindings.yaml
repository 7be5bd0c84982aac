url: /apis/rbac.authorization.k8s.io/v1/namespaces/$ns/rolebindings
sample:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: sample}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: ada}, {kind: ServiceAccount, name: robot}]
steps:
- {do: "POST $url", with: {roleRef: null}, code: 422}
- {do: "POST $url", with: {roleRef: {apiGroup: other, kind: Odd, name: a/b}}, code: 422}
- {do: "POST $url", with: {subjects: [{}, {kind: User, apiGroup: other, name: a}, {kind: ServiceAccount, apiGroup: other, name: A_}]}, code: 422}
- {do: "POST $url", with: {roleRef: {apiGroup: null}, subjects: [{kind: Group, name: staff}]}, code: 201}
- {do: "PATCH $url/sample", as: merge, body: {roleRef: {name: other}}, note: quoted struct, code: 422}
- {do: "DELETE $url/sample", code: 200}

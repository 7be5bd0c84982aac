url: /apis/rbac.authorization.k8s.io/v1/namespaces/$ns/roles
sample:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: sample}
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]
steps:
- {do: "POST $url", with: {rules: [{}]}, code: 422}
- {do: "POST $url", with: {rules: [{verbs: [get], nonResourceURLs: [/a], resources: [b]}]}, code: 422}
- {do: "POST $url", with: {metadata: {name: "system:a b"}, rules: null}, code: 201}
- {do: "DELETE $url/system:a%20b", code: 200}

url: /apis/rbac.authorization.k8s.io/v1/clusterroles
sample:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sample}
  rules: [{nonResourceURLs: [/a], verbs: [get]}]
steps:
- {do: "POST $url", with: {rules: [{verbs: [get]}]}, code: 422}
- {do: "POST $url", with: {rules: [{verbs: [get], nonResourceURLs: [/a], apiGroups: [b]}]}, code: 422}
- {do: "POST $url", with: {aggregationRule: {}}, code: 422}
- {do: "POST $url", with: {aggregationRule: {clusterRoleSelectors: [{matchExpressions: [{key: a, operator: Odd}]}]}}, code: 422}
- {do: "POST $url", with: {aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: "-"}}]}}, code: 422}
- {do: "POST $url?dryRun=All", with: {rules: null, aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}}, code: 201}

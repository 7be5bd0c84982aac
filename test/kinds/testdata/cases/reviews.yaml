url: /apis/authorization.k8s.io/v1
skipCommon: true
sample:
  apiVersion: authorization.k8s.io/v1
  kind: SubjectAccessReview
  spec: {user: reviewed, groups: [system:authenticated], resourceAttributes: {namespace: $ns, verb: get, resource: configmaps}}
setup:
- {do: "POST /apis/rbac.authorization.k8s.io/v1/clusterroles", body: {metadata: {name: $ns}, rules: [{nonResourceURLs: [/], verbs: [access]}, {apiGroups: [""], resources: [configmaps], verbs: [get]}]}, code: 201}
- {do: "POST /apis/rbac.authorization.k8s.io/v1/clusterrolebindings", body: {metadata: {name: $ns}, roleRef: {kind: ClusterRole, name: $ns}, subjects: [{kind: User, name: reviewed}]}, code: 201}
steps:
- {do: "POST $url/subjectaccessreviews", with: {}, await: true, code: 201}
- {do: "POST $url/subjectaccessreviews", with: {}, as: protobuf, accept: protobuf, code: 201}
- {do: "POST $url/subjectaccessreviews", with: {spec: {resourceAttributes: {verb: delete}}}, note: refused, code: 201}
- {do: "POST $url/subjectaccessreviews", with: {spec: {resourceAttributes: null, nonResourceAttributes: {verb: get, path: /apis}}}, code: 201}
- {do: "POST $url/subjectaccessreviews", with: {spec: null}, code: 422}
- {do: "POST $url/subjectaccessreviews", with: {spec: {nonResourceAttributes: {path: /}}}, note: quoted struct, code: 422}
- {do: "POST $url/subjectaccessreviews", with: {metadata: {name: named}}, note: quoted struct, code: 422}
- {do: "POST $url/subjectaccessreviews", with: {spec: {resourceAttributes: {labelSelector: {}, fieldSelector: {rawSelector: a, requirements: [{key: a, operator: In}]}}}}, code: 422}
- {do: "POST $url/subjectaccessreviews?fieldValidation=Strict", with: {surplus: 1}, code: 400}
- {do: "GET $url/subjectaccessreviews", code: 405}
- {do: "POST $url/namespaces/$ns/localsubjectaccessreviews", with: {kind: LocalSubjectAccessReview}, code: 201}
- {do: "POST $url/namespaces/$ns/localsubjectaccessreviews", with: {kind: LocalSubjectAccessReview, spec: {resourceAttributes: {namespace: other}}}, code: 422}
- {do: "POST $url/namespaces/$ns/localsubjectaccessreviews", with: {kind: LocalSubjectAccessReview, spec: {resourceAttributes: null, nonResourceAttributes: {path: /}}}, note: quoted struct, code: 422}
- {do: "POST $url/selfsubjectaccessreviews", user: reviewed, body: {spec: {resourceAttributes: {verb: get, resource: configmaps}}}, code: 201}
- {do: "POST $url/selfsubjectaccessreviews", user: reviewed, body: {spec: {resourceAttributes: {verb: get, resource: secrets}}}, note: refused, code: 201}
- {do: "POST $url/selfsubjectaccessreviews", body: {}, code: 422}
- {do: "POST $url/selfsubjectrulesreviews", user: reviewed, body: {spec: {namespace: $ns}}, code: 201}
- {do: "POST $url/selfsubjectrulesreviews", body: {}, code: 400}
- {do: "POST /apis/authentication.k8s.io/v1/selfsubjectreviews", body: {}, code: 201}
- {do: "POST /apis/authentication.k8s.io/v1/tokenreviews", body: {spec: {token: nonsense}}, code: 201}
- {do: "POST /apis/authentication.k8s.io/v1/tokenreviews", body: {}, code: 400}

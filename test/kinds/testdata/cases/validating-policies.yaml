url: /apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies
sample:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: sample}
  spec:
    matchConstraints: # with its defaults, since an apply replaces it whole
      matchPolicy: Equivalent
      namespaceSelector: {}
      objectSelector: {}
      resourceRules: [{operations: [CREATE], apiGroups: [nothing.test], apiVersions: [v1], resources: [nothings], scope: "*"}]
    validations: [{expression: "object.metadata.name != 'a'"}]
steps:
- {do: "POST $url", with: {spec: null}, code: 422}
- {do: "POST $url", with: {spec: {failurePolicy: Odd, paramKind: {}, matchConstraints: {resourceRules: [], matchPolicy: Odd}}}, code: 422}
- {do: "POST $url", with: {spec: {paramKind: {apiVersion: a/b/c, kind: "a b"}}}, code: 422}
- {do: "POST $url", with: {spec: {validations: [{}, {expression: "1"}, {expression: "params.a"}, {expression: "true", message: "a\nb", reason: Odd, messageExpression: "1"}]}}, code: 422}
- {do: "POST $url", with: {spec: {variables: [{}, {name: "a b", expression: "1"}, {name: c, expression: variables.d}]}}, code: 422}
- {do: "POST $url", with: {spec: {auditAnnotations: [{}, {key: a, valueExpression: "1"}, {key: a, valueExpression: "'b'"}], matchConditions: [{name: a, expression: "1"}]}}, code: 422}
- {do: "POST $url", with: {spec: {matchConstraints: {excludeResourceRules: [{resourceNames: [a/b, c, c]}]}}}, code: 422}
- {do: "POST $url", with: {spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, variables: [{name: a, expression: params.data}], validations: [{expression: "size(variables.a) > 0"}]}}, code: 201}
- {do: "GET $url/sample", accept: table, code: 200}
- {do: "GET $url/sample/status", code: 200}
- {do: "PATCH $url/sample/status", as: merge, body: {status: {typeChecking: {expressionWarnings: [{}]}}}, code: 422}
- {do: "DELETE $url/sample", code: 200}

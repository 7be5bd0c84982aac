# 1.34 has this kind only as v1beta1, which the test turns on and puts in the place of v1.
url: /apis/admissionregistration.k8s.io/v1/mutatingadmissionpolicies
beta: true
sample:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingAdmissionPolicy
  metadata: {name: sample}
  spec:
    reinvocationPolicy: Never
    matchConstraints: # with its defaults, since an apply replaces it whole
      matchPolicy: Equivalent
      namespaceSelector: {}
      objectSelector: {}
      resourceRules: [{operations: [CREATE], apiGroups: [nothing.test], apiVersions: [v1], resources: [nothings], scope: "*"}]
    mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/a', value: 1}]"}}]
steps:
- {do: "POST $url", with: {spec: null}, code: 422}
- {do: "POST $url", with: {spec: {failurePolicy: Odd, reinvocationPolicy: Odd, paramKind: {}}}, code: 422}
- {do: "POST $url", with: {spec: {matchConstraints: {resourceRules: [{operations: [DELETE], apiGroups: [a], apiVersions: [a], resources: [a]}]}}}, note: bad operation, code: 422}
- {do: "POST $url", with: {spec: {mutations: [{}, {patchType: Odd}, {patchType: JSONPatch, applyConfiguration: {}}, {patchType: ApplyConfiguration, jsonPatch: {}}]}}, code: 422}
- {do: "POST $url", with: {spec: {mutations: [{patchType: JSONPatch, jsonPatch: {expression: "1"}}, {patchType: ApplyConfiguration, applyConfiguration: {expression: " "}}]}}, code: 422}
- {do: "POST $url", with: {spec: {variables: [{name: "a b", expression: "1"}], matchConditions: [{name: a, expression: "1"}]}}, code: 422}
- {do: "POST $url", with: {spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{data: params.data}"}}]}}, code: 201}
- {do: "GET $url/sample", accept: table, code: 200}
- {do: "DELETE $url/sample", code: 200}

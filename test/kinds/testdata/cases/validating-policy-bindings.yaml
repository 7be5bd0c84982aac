url: /apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings
sample:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: sample}
  spec: {policyName: absent, validationActions: [Deny]}
steps:
- {do: "POST $url", with: {spec: null}, code: 422}
- {do: "POST $url", with: {spec: {policyName: A_, validationActions: [Deny, Warn, Deny, Odd]}}, code: 422}
- {do: "POST $url", with: {spec: {paramRef: {}}}, code: 422}
- {do: "POST $url", with: {spec: {paramRef: {name: a/b, selector: {}, parameterNotFoundAction: Odd}}}, code: 422}
- {do: "POST $url", with: {spec: {matchResources: {resourceRules: [{}], objectSelector: {matchLabels: {a: "-"}}}}}, code: 422}
- {do: "POST $url", with: {spec: {paramRef: {name: a, namespace: b, parameterNotFoundAction: Deny}, matchResources: {}}}, code: 201}
- {do: "GET $url/sample", accept: table, code: 200}
- {do: "DELETE $url/sample", code: 200}

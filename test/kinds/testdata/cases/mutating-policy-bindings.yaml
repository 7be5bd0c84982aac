url: /apis/admissionregistration.k8s.io/v1/mutatingadmissionpolicybindings
beta: true
sample:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingAdmissionPolicyBinding
  metadata: {name: sample}
  spec: {policyName: absent}
steps:
- {do: "POST $url", with: {spec: null}, code: 422}
- {do: "POST $url", with: {spec: {policyName: A_, paramRef: {}}}, code: 422}
- {do: "POST $url", with: {spec: {matchResources: {resourceRules: [{operations: [DELETE], apiGroups: [a], apiVersions: [a], resources: [a]}]}}}, note: bad operation, code: 422}
- {do: "POST $url", with: {spec: {paramRef: {selector: {matchLabels: {a: b}}, parameterNotFoundAction: Allow}, matchResources: {}}}, code: 201}
- {do: "GET $url/sample", accept: table, code: 200}
- {do: "DELETE $url/sample", code: 200}

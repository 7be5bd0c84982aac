# What a user needs in order to approve and to sign.
url: /apis/certificates.k8s.io/v1/certificatesigningrequests
skipCommon: true
sample:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: signers}
  spec: {request: $csr, signerName: signers.test/one, usages: [client auth]}
setup:
- do: POST /apis/rbac.authorization.k8s.io/v1/clusterroles
  code: 201
  body:
    metadata: {name: $ns}
    rules:
    - {nonResourceURLs: [/], verbs: [access]}
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests, "*/status", "*/approval"], verbs: [get, patch]}
    - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [signers.test/two, other.test/*], verbs: [approve, sign]}
- {do: "POST /apis/rbac.authorization.k8s.io/v1/clusterrolebindings", body: {metadata: {name: $ns}, roleRef: {kind: ClusterRole, name: $ns}, subjects: [{kind: User, name: clerk}]}, code: 201}
- {do: "POST $url", with: {}, code: 201}
- {do: "GET $url/signers", user: clerk, await: true, code: 200}
steps:
- {do: "PATCH $url/signers/approval", user: clerk, as: merge, body: &approve {status: {conditions: [{type: Approved, status: "True"}]}}, code: 403}
- {do: "PATCH $url/signers/status", user: clerk, as: merge, body: &sign {status: {certificate: $certificate}}, code: 403}
- {do: "PATCH $url/signers/status", user: clerk, as: merge, body: {}, code: 200}
- do: PATCH /apis/rbac.authorization.k8s.io/v1/clusterroles/$ns
  as: json-patch
  code: 200
  body:
  - {op: add, path: /rules/-, value: {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [signers.test/*], verbs: [approve]}}
- {do: "PATCH $url/signers/approval?dryRun=All", user: clerk, as: merge, body: *approve, await: true, code: 200}
- {do: "PATCH $url/signers/status", user: clerk, as: merge, body: *sign, code: 403}
- do: PATCH /apis/rbac.authorization.k8s.io/v1/clusterroles/$ns
  as: json-patch
  code: 200
  body:
  - {op: add, path: /rules/-, value: {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [signers.test/one], verbs: [sign]}}
- {do: "PATCH $url/signers/status?dryRun=All", user: clerk, as: merge, body: *sign, await: true, code: 200}

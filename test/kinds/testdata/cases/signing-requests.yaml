url: /apis/certificates.k8s.io/v1/certificatesigningrequests
sample:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: sample}
  spec: {request: $csr, signerName: example.io/signer, usages: [client auth], expirationSeconds: 7200}
steps:
- {do: "POST $url", with: {spec: {request: null, signerName: null, usages: null, expirationSeconds: 599}}, code: 422}
- {do: "POST $url", with: {spec: {request: AQI=, usages: [any, any, odd]}}, code: 422}
- {do: "POST $url", with: {spec: {signerName: plain}}, code: 422}
- {do: "POST $url", with: {spec: {signerName: Dotless/Bad_}}, code: 422}
- {do: "POST $url", with: {spec: {signerName: $x254.io/$x400}}, code: 422}
- {do: "POST $url", with: {spec: {signerName: kubernetes.io/legacy-unknown}}, code: 422}
- {do: "POST $url", with: {spec: {signerName: kubernetes.io/kube-apiserver-client, request: $mastersCSR}}, code: 403}
- {do: "POST $url?dryRun=All", with: {spec: {request: $mastersCSR}}, code: 201}
- {do: "POST $url", with: {spec: {username: forged, uid: forged, groups: [forged], extra: {a: [b]}}, status: {certificate: $certificate}}, code: 201}
- {do: "GET $url?fieldSelector=spec.signerName%3Dexample.io/signer", code: 200}
- {do: "PUT $url/sample", with: {spec: {signerName: example.io/other}, status: {conditions: [{type: Approved, status: "True"}]}}, code: 200}
- {do: "PUT $url/sample/status", with: {status: {conditions: [{type: Approved, status: "True"}]}}, code: 422}
- {do: "PUT $url/sample/approval", with: {status: {conditions: [{type: Approved, status: "False"}, {type: "", status: Odd}, {type: Own}]}}, code: 422}
- {do: "PUT $url/sample/approval", with: {status: {conditions: [{type: Approved, status: "True"}, {type: Denied, status: "True"}]}}, code: 422}
- {do: "PUT $url/sample/approval", with: {status: {conditions: [{type: Own, status: "True"}, {type: Own, status: "True"}]}}, code: 422}
- {do: "PUT $url/sample/approval", with: {status: {certificate: $certificate, conditions: [{type: Approved, status: "True", reason: Fine}]}}, code: 200}
- {do: "GET $url/sample/approval", code: 200}
- {do: "PUT $url/sample/approval", with: {}, code: 422}
- {do: "PUT $url/sample/status", with: {}, code: 422}
- {do: "PATCH $url/sample/status", as: merge, body: {status: {certificate: AQI=}}, code: 422}
- {do: "PATCH $url/sample/status", as: merge, body: {status: {certificate: $csr}}, code: 422}
- {do: "PATCH $url/sample/status", as: merge, body: {status: {certificate: $certificate, conditions: [{type: Approved, status: "True", reason: Changed}, {type: Failed, status: "True"}]}}, code: 200}
- {do: "PATCH $url/sample/status", as: merge, body: {status: {certificate: null}}, code: 422}
- {do: "GET $url/sample", accept: table, code: 200}
- {do: "DELETE $url/sample", code: 200}

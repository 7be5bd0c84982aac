url: /api/v1/namespaces/$ns/serviceaccounts
sample: {apiVersion: v1, kind: ServiceAccount, metadata: {name: sample}, imagePullSecrets: [{name: pull}], automountServiceAccountToken: false}
steps:
- {do: "POST $url", with: {secrets: [{name: a, namespace: dropped, kind: Dropped}]}, code: 201}
- {do: "PATCH $url/sample", as: strategic, body: {secrets: [{name: b}]}, code: 200}
- {do: "PATCH $url/sample?dryRun=All", as: merge, body: {metadata: {annotations: {kubernetes.io/enforce-mountable-secrets: "true"}}}, note: first annotation with a warning, code: 200}
- {do: "POST $url/sample/token", body: {spec: {audiences: [a], expirationSeconds: 600}}, code: 201}
- {do: "POST $url/sample/token", body: {}, code: 201}
- {do: "POST $url/sample/token", body: {apiVersion: authentication.k8s.io/v1, kind: TokenRequest, spec: {audiences: [a]}}, as: protobuf, accept: protobuf, code: 201}
- {do: "POST $url/sample/token?dryRun=All", body: {spec: {audiences: [a]}}, code: 201}
- {do: "POST $url/sample/token", body: {spec: {expirationSeconds: 599}}, code: 422}
- {do: "POST $url/sample/token", body: {spec: {expirationSeconds: 5000000000}}, code: 422}
- {do: "POST $url/sample/token", body: {metadata: {name: other}}, code: 422}
- {do: "POST $url/sample/token", body: {metadata: {uid: other}}}
- {do: "POST $url/sample/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: ConfigMap, name: a}}}, code: 400}
- {do: "POST $url/sample/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: anchor}}}, code: 404}
- {do: "POST /api/v1/namespaces/$ns/secrets", body: {metadata: {name: anchor}}, code: 201}
- {do: "POST $url/sample/token", body: {spec: {audiences: [a], boundObjectRef: {apiVersion: v1, kind: Secret, name: anchor}}}, code: 201}
- {do: "POST $url/sample/token", body: {spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: anchor, uid: other}}}, code: 409}
- {do: "POST $url/absent/token", body: {}, code: 404}
- {do: "GET $url/sample/token", code: 405}
- {do: "DELETE $url/sample", code: 200}

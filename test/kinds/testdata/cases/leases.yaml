url: /apis/coordination.k8s.io/v1/namespaces/$ns/leases
sample:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata: {name: sample}
  spec: {holderIdentity: ada, leaseDurationSeconds: 15, renewTime: "2001-01-01T00:00:00.000001Z"}
steps:
- {do: "POST $url", with: {spec: {leaseDurationSeconds: 0, leaseTransitions: -1}}, code: 422}
- {do: "POST $url", with: {spec: {renewTime: "2001-01-01T00:00:00Z"}}, code: 400}
- {do: "PUT $url/sample", with: {spec: {holderIdentity: null, strategy: OldestEmulationVersion, preferredHolder: bob}}, code: 201}
- {do: "GET $url", accept: table, code: 200}
- {do: "PATCH $url/sample", as: merge, body: {spec: {leaseDurationSeconds: -1}}, code: 422}
- {do: "DELETE $url/sample", code: 200}

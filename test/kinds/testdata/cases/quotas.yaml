url: /api/v1/namespaces/$ns/resourcequotas
sample: {apiVersion: v1, kind: ResourceQuota, metadata: {name: sample}, spec: {hard: {count/leases.coordination.k8s.io: "2"}}}
steps:
- {do: "POST $url", with: {spec: {hard: {odd: "1", "a b": "1", secrets: "-1", configmaps: 500m}}}, code: 422}
- {do: "POST $url", with: {spec: {hard: {secrets: many}}}, code: 400}
- {do: "POST $url", with: {spec: {scopes: [Odd, Terminating, NotTerminating], hard: {secrets: "1"}}}, code: 422}
- {do: "POST $url", with: {spec: {scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In}, {scopeName: BestEffort, operator: Odd}]}}}, code: 422}
- {do: "POST $url", with: {spec: {hard: {requests.cpu: "0.0001", limits.memory: 1Gi}}}, code: 201}
- {do: "PATCH $url/sample", as: merge, body: {spec: {scopes: [Terminating]}}, code: 422}
- {do: "GET $url/sample/status", code: 200}
- {do: "PATCH $url/sample/status", as: merge, body: {status: {used: {secrets: "-1"}}}, code: 422}
- {do: "DELETE $url/sample", code: 200}

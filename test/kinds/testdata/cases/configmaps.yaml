url: /api/v1/namespaces/$ns/configmaps
sample: {apiVersion: v1, kind: ConfigMap, metadata: {name: sample}, data: {a: "1"}, binaryData: {b: AQI=}}
steps:
- {do: "POST $url", with: {data: {"a/b": x, "..": z, $x254: z}}, code: 422}
- {do: "POST $url", with: {data: {b: twice}}, code: 422}
- {do: "POST $url", with: {binaryData: {"a b": AQI=}}, code: 422}
- {do: "POST $url", with: {binaryData: {b: "not base64"}}, code: 400}
- {do: "POST $url", with: {data: {big: $x1048577}}, code: 422}
- {do: "POST $url", with: {data: {big: $x3200000}}, code: 413}
- {do: "POST $url?fieldValidation=Strict", raw: '{"metadata": {"name": "a"}, "data": {"a": "1", "a": "2"}}', code: 400}
- {do: "POST /api/v1/namespaces/absent/configmaps", with: {}, code: 404}
- {do: "POST /api/v1/configmaps", with: {}, code: 405}
- {do: "GET /api/v1/configmaps/sample", code: 404}
- {do: "PATCH $url/sample?fieldManager=one", as: apply, with: {immutable: true, metadata: {labels: {page: $ns}}}, code: 201}
- {do: "PATCH $url/sample", as: merge, body: {immutable: false, data: {a: "2"}, binaryData: null}, code: 422}
- {do: "PATCH $url/sample", as: merge, body: {metadata: {labels: {still: writable}}}, code: 200}
- {do: "POST $url", with: {metadata: {name: second, labels: {page: $ns}}}, code: 201}
- {do: "GET $url?labelSelector=page&limit=1", code: 200}
- {do: "GET $url?labelSelector=page&limit=5&continue=$continue", code: 200}
- {do: "GET /api/v1/configmaps?labelSelector=page%3D$ns", code: 200}
- {do: "DELETE $url/second", code: 200}
- {do: "DELETE $url?labelSelector=page", code: 200}
- {do: "GET $url?labelSelector=page", code: 200}

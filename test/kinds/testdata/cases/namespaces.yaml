url: /api/v1/namespaces
# With no controller to empty it, a namespace of the real server would never go. So the common requests do not suit.
skipCommon: true
sample: {apiVersion: v1, kind: Namespace, metadata: {name: sample}}
steps:
- {do: "POST $url", with: {metadata: {name: a.b}}, code: 422}
- {do: "POST $url", with: {metadata: {name: null}}, code: 422}
- {do: "POST $url", with: {spec: {finalizers: [plain, "a b/c"]}}, code: 422}
- {do: "POST $url?fieldValidation=Strict", with: {surplus: 1}, code: 400}
- {do: "POST $url?dryRun=All", with: {metadata: {name: null, generateName: generated-}}, code: 201}
- {do: "POST $url?dryRun=All", with: {}, as: protobuf, accept: protobuf, code: 201}
- {do: "POST $url", with: {metadata: {labels: {kubernetes.io/metadata.name: other}}, spec: {finalizers: [example.io/hold]}, status: {phase: Terminating}}, code: 201}
- {do: "POST $url", with: {}, code: 409}
- {do: "GET $url/sample", accept: table, code: 200}
- {do: "GET $url/sample/status", code: 200}
- {do: "GET $url/sample/finalize", code: 405}
- {do: "GET $url?fieldSelector=status.phase%3DActive,metadata.name%3Dsample", code: 200}
- {do: "GET $url?labelSelector=kubernetes.io/metadata.name%3Dsample", accept: protobuf, code: 200}
- {do: "GET $url?fieldSelector=spec.nothing%3D1", code: 400}
- {do: "PUT $url/sample", with: {spec: {finalizers: []}, status: {phase: Terminating}}, code: 200}
- {do: "PUT $url/absent", with: {metadata: {name: absent}}, code: 404}
- {do: "PUT $url/sample/status", with: {status: {phase: Terminating}}, code: 422}
- {do: "PATCH $url/sample/status", as: strategic, body: {status: {conditions: [{type: Own, status: "True"}]}}, code: 200}
- {do: "PATCH $url/sample/status", as: json-patch, body: [{op: remove, path: /status/conditions}], code: 200}
- {do: "PATCH $url/sample", as: merge, body: {metadata: {labels: {kubernetes.io/metadata.name: null, a: b}}}, code: 200}
- {do: "PATCH $url/sample?fieldManager=one", as: apply, with: {metadata: {labels: {c: d}}, status: {phase: Terminating}}, code: 200}
- {do: "PUT $url/sample/finalize", with: {spec: {finalizers: [plain]}}, code: 422}
- {do: "PUT $url/sample/finalize", with: {spec: {finalizers: [example.io/hold]}}, code: 200}
- {do: "DELETE $url", code: 405}
- {do: "DELETE $url/default", code: 403}
- {do: "DELETE $url/absent", code: 404}
- {do: "DELETE $url/sample", body: {preconditions: {uid: other}}, note: precondition, code: 409}
- {do: "DELETE $url/sample?dryRun=All", code: 200}
- {do: "DELETE $url/sample", code: 200}
- {do: "POST $url/sample/configmaps?dryRun=All", body: {metadata: {name: late}}, await: true, code: 403}
- {do: "DELETE $url/sample", note: again}
- {do: "PUT $url/sample/status", with: {status: {phase: Active}}, code: 422}

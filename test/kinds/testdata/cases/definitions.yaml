url: /apis/apiextensions.k8s.io/v1/customresourcedefinitions
sample:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: things.definitions.test}
  spec:
    group: definitions.test
    scope: Namespaced
    names: {plural: things, kind: Thing, shortNames: [th]}
    versions:
    - &v1 {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer, default: 1}}}}}
steps:
- {do: "POST $url", with: {spec: null}, code: 422}
- {do: "POST $url", with: {spec: {scope: Wide, names: {plural: Things, kind: "a b"}}}, code: 422}
- {do: "POST $url", with: {metadata: {name: things.dotless}, spec: {group: dotless}}, code: 422}
- {do: "POST $url?dryRun=All", with: {metadata: {name: things.batch}, spec: {group: batch}}, note: dotless group}
- {do: "POST $url", with: {metadata: {name: things.x.k8s.io}, spec: {group: x.k8s.io}}, code: 422}
- {do: "POST $url", with: {spec: {preserveUnknownFields: true}}, code: 422}
- {do: "POST $url", with: {spec: {conversion: {strategy: Webhook}}}, code: 422}
- {do: "POST $url", with: {spec: {versions: [*v1, *v1]}}, code: 422}
- {do: "POST $url", with: {spec: {versions: [{name: v1, served: true, storage: true}]}}, code: 422}
- {do: "POST $url", with: {spec: {versions: [{<<: *v1, additionalPrinterColumns: [{name: A, type: odd, jsonPath: a}], selectableFields: [{jsonPath: .none}]}]}}, code: 422}
- {do: "POST $url", with: {spec: {versions: [{<<: *v1, subresources: {scale: {specReplicasPath: .size}}}]}}, code: 422}
- {do: "POST $url", with: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {a: {}}}}}]}}, code: 422}
- {do: "POST $url", with: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {a: {type: integer, default: x}}}}}]}}, code: 422}
- {do: "POST $url", with: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-validations: [{rule: self.none}]}}}]}}, code: 422}
- {do: "POST $url?dryRun=All", with: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {a: {type: string, format: odd}}}}}]}}, code: 201}
- {do: "POST $url", with: {}, as: protobuf, accept: protobuf, code: 201}
- {do: "GET $url/$name/status", await: true, code: 200}
- {do: "PATCH $url/$name", as: merge, body: {spec: {scope: Cluster, names: {kind: Other}}}, code: 422}
- {do: "PATCH $url/$name", as: merge, body: {spec: {versions: [{name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}, code: 422}
- {do: "PATCH $url/$name", as: json-patch, body: [{op: replace, path: /spec/versions/0/storage, value: false}, {op: add, path: /spec/versions/-, value: {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}}], note: new storage version, code: 200}
- {do: "PATCH $url/$name/status", as: merge, body: {status: {storedVersions: [v2]}}, code: 200}

# A name that is taken, and its release.
- {do: "POST $url", with: {metadata: {name: others.definitions.test}, spec: {names: {plural: others, kind: Other}}}, code: 201}
- {do: "GET $url/others.definitions.test", await: true, note: conflict, code: 200}
- {do: "GET /apis/definitions.test/v1/others", note: no route, code: 404}
- {do: "PATCH $url/$name", as: merge, body: {spec: {names: {shortNames: [tg]}}}, note: rename, code: 200}
- {do: "GET /apis/definitions.test/v1/others", await: true, code: 200}
- {do: "GET $url/others.definitions.test", await: true, code: 200}
- {do: "GET /apis/definitions.test", await: true, code: 200}
- {do: "GET /apis/definitions.test/v2", await: true, code: 200}

# Deletion waits for the objects.
- {do: "POST /apis/definitions.test/v1/namespaces/$ns/others", body: {apiVersion: definitions.test/v1, kind: Other, metadata: {name: held, finalizers: [example.io/hold]}}, code: 201}
- {do: "DELETE $url/others.definitions.test", code: 200}
- {do: "GET /apis/definitions.test/v1/namespaces/$ns/others/held", await: true, code: 200}
- {do: "POST /apis/definitions.test/v1/namespaces/$ns/others?dryRun=All", body: {apiVersion: definitions.test/v1, kind: Other, metadata: {name: late}}, note: terminating CRD, await: true}

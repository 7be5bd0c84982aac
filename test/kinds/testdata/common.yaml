# These requests go to every stored kind. They leave no object behind.

# Create
- {do: "GET $url/$name", code: 404}
- {do: "POST $url?dryRun=All", with: {}, code: 201}
- {do: "POST $url?dryRun=Some", with: {}, code: 422}
- {do: "POST $url?dryRun=All", with: {}, as: protobuf, accept: protobuf}
- {do: "POST $url?dryRun=All", with: {}, as: yaml, accept: yaml, code: 201}
- {do: "POST $url?dryRun=All", with: {metadata: {name: null, generateName: generated-}}, note: generated name}
- {do: "POST $url?dryRun=All", with: {metadata: {name: Not_A_DNS_Name}}}
- {do: "POST $url?dryRun=All", with: {metadata: {name: $x254}}}
- {do: "POST $url?dryRun=All", with: {metadata: {finalizers: [plain]}}, note: finalizer without a domain}
- {do: "POST $url?dryRun=All", with: {metadata: {namespace: elsewhere}}}
- {do: "POST $url?dryRun=All", with: {surplus: 1}, code: 201}
- {do: "POST $url?dryRun=All&fieldValidation=Ignore", with: {surplus: 1}, code: 201}
- {do: "POST $url?fieldValidation=Strict", with: {surplus: 1, metadata: {extra: 2}}, code: 400}
- {do: "POST $url", with: {metadata: {name: null}}, code: 422}
- {do: "POST $url", with: {metadata: {name: a/b}}, code: 422}
- {do: "POST $url", with: {metadata: {labels: {"no good": "-"}, annotations: {"a b": c}}}, code: 422}
- {do: "POST $url", with: {metadata: {ownerReferences: [{name: x}]}}, note: bare owner, code: 422}
- {do: "POST $url", with: {metadata: {finalizers: [orphan, foregroundDeletion]}}, code: 422}
- {do: "POST $url", with: {metadata: {resourceVersion: "1"}}}
- {do: "POST $url", with: {metadata: {labels: 7}}, code: 400}
- {do: "POST $url", with: {kind: Other}}
- {do: "POST $url", with: {apiVersion: other.test/v1}, code: 400}
- {do: "POST $url", raw: "{", code: 400}
- {do: "POST $url", with: {}, as: text, code: 415}
- {do: "POST $url", with: {metadata: {labels: {case: $ns}}}, code: 201}
- {do: "GET $url/$name", await: true, code: 200}
- {do: "POST $url", with: {}, code: 409}
- {do: "POST $url/$name", with: {}, note: named create}

# Read
- {do: "GET $url/$name", accept: protobuf}
- {do: "GET $url/$name", accept: yaml, code: 200}
- {do: "GET $url/$name", accept: table, code: 200}
- {do: "GET $url/$name", accept: metadata, code: 200}
- {do: "GET $url/$name", accept: text, note: media type, code: 406}
- {do: "GET $url/$name/nothing", code: 404}
- {do: "GET $url?labelSelector=case%3D$ns", code: 200}
- {do: "GET $url?labelSelector=case%3D$ns", accept: protobuf}
- {do: "GET $url?labelSelector=case%3D$ns", accept: metadata-list, code: 200}
- {do: "GET $url?labelSelector=case%3D$ns&includeObject=Object", accept: table, code: 200}
- {do: "GET $url?labelSelector=case+in+(none)", code: 200}
- {do: "GET $url?labelSelector=case+in+(none)", accept: table, code: 200}
- {do: "GET $url?labelSelector=((", code: 400}
- {do: "GET $url?fieldSelector=metadata.name%3D$name", code: 200}
- {do: "GET $url?fieldSelector=metadata.namespace%3D$ns&labelSelector=case%3D$ns"}
- {do: "GET $url?fieldSelector=spec.nothing%3D1", code: 400}
- {do: "GET $url?limit=1&continue=nonsense", code: 400}
- {do: "GET $url?resourceVersionMatch=Exact", code: 422}

# Update
- {do: "GET $url/$name", code: 200}
- {do: "PUT $url/$name?dryRun=All", with: {metadata: {resourceVersion: $rv, labels: {dry: run}}}, code: 200}
- {do: "PUT $url/$name", with: {metadata: {resourceVersion: $rv, labels: {case: $ns, step: put}}}, code: 200}
- {do: "PUT $url/$name", with: {metadata: {resourceVersion: $rv, labels: {case: $ns, step: proto}}}, as: protobuf, accept: protobuf}
- {do: "PUT $url/$name", with: {metadata: {resourceVersion: "1"}}, code: 409}
- {do: "PUT $url/$name", with: {metadata: {resourceVersion: $rv, uid: other}}, note: other uid, code: 409}
- {do: "PUT $url/$name", with: {metadata: {resourceVersion: $rv, labels: {"no good": x}}}, code: 422}
- {do: "PUT $url/$name", with: {metadata: {labels: {case: $ns}}}, note: without a resourceVersion}
- {do: "PUT $url/other", with: {}, code: 400}
- {do: "PUT $url/absent?dryRun=All", with: {metadata: {name: absent}}}

# Patch
- {do: "PATCH $url/$name", as: merge, body: {metadata: {labels: {merge: "1"}}}, code: 200}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {annotations: {note: "1"}}}, note: first annotation, code: 200}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {annotations: null}}, code: 200}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {creationTimestamp: "2001-01-01T00:00:00Z"}}, code: 200}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {deletionTimestamp: "2001-01-01T00:00:00Z"}}, code: 422}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {name: other}}, code: 400}
- {do: "PATCH $url/$name?dryRun=All", as: merge, body: {metadata: {finalizers: [plain]}}, note: finalizer without a domain}
- {do: "PATCH $url/$name?fieldValidation=Strict", as: merge, body: {surplus: 1}, note: strict}
- {do: "PATCH $url/$name", as: json-patch, body: [{op: add, path: /metadata/labels/json, value: "1"}], code: 200}
- {do: "PATCH $url/$name", as: json-patch, body: [{op: test, path: /metadata/name, value: other}], code: 422}
- {do: "PATCH $url/$name", as: json-patch, body: {}, code: 400}
- {do: "PATCH $url/$name", as: strategic, body: {metadata: {labels: {merge: null, strategic: "1"}}}}
- {do: "PATCH $url/$name", body: {}, note: media type, code: 415}
- {do: "PATCH $url/absent", as: merge, body: {}, code: 404}
- {do: "PATCH $url/$name", as: apply, with: {}, code: 422}
- {do: "PATCH $url/$name?fieldManager=one", as: apply, with: {metadata: {labels: {applied: "1"}}}, code: 200}
- {do: "PATCH $url/$name?fieldManager=two", as: apply, with: {metadata: {labels: {applied: "2"}}}, code: 409}
- {do: "PATCH $url/$name?fieldManager=two&force=true", as: apply, with: {metadata: {labels: {applied: "2"}}}, code: 200}
- {do: "PATCH $url/$name?fieldManager=two", as: apply, with: {}, code: 200}
- {do: "PATCH $url/$name?fieldManager=two", as: apply, with: {surplus: 1}}

# Delete
- {do: "DELETE $url/absent", code: 404}
- {do: "DELETE $url/$name", body: {preconditions: {uid: other}}, note: precondition, code: 409}
- {do: "DELETE $url/$name", body: {propagationPolicy: Sideways}, code: 422}
- {do: "DELETE $url/$name?dryRun=All", code: 200}
- {do: "DELETE $url/$name?dryRun=All&propagationPolicy=Foreground", code: 200}
- {do: "DELETE $url/$name?dryRun=All&propagationPolicy=Orphan", code: 200}
- {do: "DELETE $url?dryRun=All&labelSelector=case%3D$ns"}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {finalizers: [example.io/hold]}}, code: 200}
- {do: "DELETE $url/$name", code: 200}
- {do: "GET $url/$name", await: true, note: terminating, code: 200}
- {do: "POST $url", with: {}, code: 409}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {finalizers: [example.io/hold, example.io/more]}}, code: 422}
- {do: "PATCH $url/$name", as: merge, body: {metadata: {finalizers: null}}, note: terminating, code: 200}
- {do: "GET $url/$name", await: true, note: deleted}

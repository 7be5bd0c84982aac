url: /apis/custom.test/v1/namespaces/$ns/widgets
sample: {apiVersion: custom.test/v1, kind: Widget, metadata: {name: sample}, spec: {colour: red, replicas: 1, ports: [{name: a, port: 1}]}}
setup:
- do: POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  code: 201
  body:
    metadata: {name: widgets.custom.test}
    spec:
      group: custom.test
      scope: Namespaced
      names: {plural: widgets, kind: Widget, shortNames: [wd], categories: [all]}
      versions:
      - name: v1
        served: true
        storage: true
        subresources: &subresources
          status: {}
          scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
        selectableFields: [{jsonPath: .spec.colour}, {jsonPath: .spec.replicas}]
        additionalPrinterColumns:
        - {name: Colour, type: string, jsonPath: .spec.colour}
        - {name: Ready, type: integer, jsonPath: .status.replicas, priority: 1, description: How many are ready.}
        schema: &schema
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                required: [colour]
                x-kubernetes-validations: [{rule: "!has(self.replicas) || self.replicas <= 9", message: at most nine, fieldPath: .replicas}]
                properties:
                  colour: {type: string, enum: [red, green]}
                  replicas: {type: integer, minimum: 0}
                  size: {type: string, default: medium}
                  note: {type: string, nullable: true}
                  serial: {type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: is immutable}]}
                  share: {x-kubernetes-int-or-string: true}
                  free: {type: object, x-kubernetes-preserve-unknown-fields: true}
                  template: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                  ports:
                    type: array
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys: [name]
                    items: {type: object, required: [name], properties: {name: {type: string}, port: {type: integer}}}
              status:
                type: object
                properties: {replicas: {type: integer, maximum: 9}, selector: {type: string}}
      - {name: v1beta1, served: true, storage: false, deprecated: true, schema: *schema, subresources: *subresources}
      - {name: v1alpha2, served: true, storage: false, deprecated: true, deprecationWarning: Move on., schema: {openAPIV3Schema: {type: object}}}
      - {name: v1alpha1, served: false, storage: false, schema: *schema}
- {do: "GET $url", await: true, code: 200}
- {do: "GET /apis/custom.test", await: true, code: 200}
- {do: "GET /apis/custom.test/v1", await: true, code: 200}
steps:
# The schema
- {do: "POST $url", with: {spec: {colour: null, replicas: -1, share: true}}, code: 422}
- {do: "POST $url", with: {spec: {colour: blue, ports: [{name: a}, {name: a}]}}, code: 422}
- {do: "POST $url", with: {spec: {replicas: 10}}, note: rule, code: 422}
- {do: "POST $url", with: {spec: {template: {metadata: {name: a/b}}}}, code: 422}
- {do: "POST $url", with: {spec: {template: {apiVersion: v1, kind: A, metadata: {labels: 1}}}}}
- {do: "POST $url", with: {kind: null}, code: 400}
- {do: "POST $url?fieldValidation=Strict", with: {spec: {odd: 1, free: {kept: 1}, template: {apiVersion: v1, kind: A, metadata: {odd: 1}}}}, code: 400}
- {do: "POST $url?fieldValidation=Strict", as: yaml, raw: "apiVersion: custom.test/v1\nkind: Widget\nmetadata: {name: a}\nspec: {colour: red}\nspec: {colour: red}", code: 400}
- {do: "POST $url?dryRun=All", raw: '{"apiVersion": "custom.test/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"colour": "red", "note": null, "size": null, "serial": null}}', code: 201}
- {do: "POST $url", with: {spec: {serial: a, odd: 1, free: {kept: 1.5}, share: 50%}, status: {replicas: 3}}, code: 201}
- {do: "PATCH $url/sample", as: merge, body: {spec: {serial: b}}, note: rule, code: 422}
- {do: "PATCH $url/sample", as: merge, body: {spec: {odd: 1}}, code: 200}
- {do: "PATCH $url/sample?fieldManager=one", as: apply, with: {spec: {ports: [{name: b, port: 2}]}}, code: 200}
- {do: "GET $url?fieldSelector=spec.colour%3Dred,spec.replicas%3D1", code: 200}
- {do: "GET $url?fieldSelector=spec.colour!%3Dred", code: 200}
- {do: "GET $url?fieldSelector=spec.size%3Dmedium", code: 400}
- {do: "GET /apis/custom.test/v1/widgets", code: 200}
- {do: "GET /apis/custom.test/v1/widgets/sample", note: no route}
- {do: "POST /apis/custom.test/v1/widgets", with: {}, note: no route}

# Subresources
- {do: "PATCH $url/sample", as: merge, body: {status: {replicas: 1}}, code: 200}
- {do: "PATCH $url/sample/status?dryRun=All", as: merge, body: {metadata: {labels: {a: b}}}, note: labels, code: 200}
- {do: "PATCH $url/sample/status", as: merge, body: {spec: {colour: green}, status: {replicas: 2, selector: a=b}}, code: 200}
- {do: "PUT $url/sample/status", with: {metadata: {resourceVersion: $rv}, status: {replicas: 10}}, code: 422}
- {do: "PATCH $url/sample/status?fieldManager=reporter&force=true", as: apply, with: {status: {replicas: 3}}, code: 200}
- {do: "DELETE $url/sample/status", code: 405}
- {do: "GET $url/sample/scale", code: 200}
- {do: "GET $url/sample/scale", accept: table, code: 200}
- {do: "GET $url/sample/scale", accept: protobuf}
- {do: "GET $url/absent/scale", code: 404}
- {do: "PUT $url/sample/scale", body: &scale {apiVersion: autoscaling/v1, kind: Scale, metadata: {name: sample}, spec: {replicas: 4}}, code: 200}
- {do: "PUT $url/sample/scale", body: {apiVersion: autoscaling/v1, kind: Scale, metadata: {name: sample, resourceVersion: "1"}}, code: 409}
- {do: "PATCH $url/sample/scale", as: merge, body: {spec: {replicas: 5}}, code: 200}
- {do: "PATCH $url/sample/scale", as: merge, body: {spec: {replicas: 10}}, note: rule, code: 422}
- {do: "PATCH $url/sample/scale", as: json-patch, body: [{op: replace, path: /spec/replicas, value: -1}], code: 422}
- {do: "PATCH $url/sample/scale", as: strategic, body: {spec: {replicas: 6}}}
- {do: "PATCH $url/sample/scale?fieldManager=scaler", as: apply, body: *scale, code: 409}
- {do: "PATCH $url/sample/scale?fieldManager=scaler&force=true&dryRun=All", as: apply, body: *scale, note: forced}
- {do: "GET $url", accept: table, code: 200}

# Versions
- {do: "GET /apis/custom.test/v1beta1/namespaces/$ns/widgets", code: 200}
- {do: "GET /apis/custom.test/v1beta1/namespaces/$ns/widgets/sample", accept: table, code: 200}
- {do: "GET /apis/custom.test/v1beta1/namespaces/$ns/widgets?fieldSelector=spec.colour%3Dred", code: 400}
- {do: "PATCH /apis/custom.test/v1beta1/namespaces/$ns/widgets/sample?fieldManager=old", as: apply, with: {apiVersion: custom.test/v1beta1, spec: {replicas: null, size: large}}, code: 409}
- {do: "PATCH /apis/custom.test/v1beta1/namespaces/$ns/widgets/sample", as: merge, body: {spec: {size: large}}, code: 200}
- {do: "PATCH /apis/custom.test/v1beta1/namespaces/$ns/widgets/sample/scale", as: merge, body: {spec: {replicas: 7}}, code: 200}
- {do: "POST /apis/custom.test/v1beta1/namespaces/$ns/widgets", with: {}, code: 400}
- {do: "GET /apis/custom.test/v1alpha2/namespaces/$ns/widgets/sample", code: 200}
- {do: "GET /apis/custom.test/v1alpha1/namespaces/$ns/widgets", note: no route, code: 404}

# Ratcheting: a stricter schema spares the values that an update leaves alone.
- do: PATCH /apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.custom.test
  as: json-patch
  code: 200
  body:
  - {op: add, path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/maxLength, value: 3}
  - {op: remove, path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/default}
  - {op: remove, path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/share}
  - {op: add, path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/shape, value: {type: string, default: round}}
  - {op: add, path: /spec/versions/1/schema/openAPIV3Schema/properties/spec/properties/shape, value: {type: string}}
- {do: "GET $url/sample", await: true, code: 200}
- {do: "PATCH $url/sample", as: merge, body: {spec: {colour: green}}, code: 200}
- {do: "PATCH $url/sample", as: merge, body: {spec: {size: small}}, code: 422}
- {do: "DELETE $url/sample", code: 200}

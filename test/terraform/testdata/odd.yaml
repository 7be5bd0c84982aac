# Kinds, in the form of shapes.yaml, that Kubernetes accepts but that could have a client refuse a whole document.

- kind: Negative
  spec:
    text: {type: string, minLength: -1}
    list: {type: array, items: {type: string}, maxItems: -1}
    map: {type: object, minProperties: -1}
- kind: Unprintable
  spec:
    "\x7f\u0085": {type: string, description: "\u0092 \uffff \u2028 \0 \U0001f332", enum: ["\u0080"]}
- kind: Undocumented
  spec:
    text: {type: string, externalDocs: {description: nowhere}}
- kind: Keyword
  spec:
    $ref: {type: string}
    "": {type: string}
    x-kubernetes-group-version-kind: {type: object, default: {}, example: {$ref: "#/nowhere"}}
    huge: {type: number, maximum: 1e308, multipleOf: 1e-300}
    pattern: {type: string, nullable: true, enum: [null, a]}

# The definitions of these would have the names of built-in ones.
- {kind: ObjectMeta, group: meta.apis.pkg.apimachinery.k8s.io, spec: &spec {odd: {type: string}}}
- {kind: ConfigMap, group: core.api.k8s.io, spec: *spec}

# Built-in definitions claim these kinds.
- {kind: DeleteOptions, group: rbac.authorization.k8s.io, spec: *spec}
- {kind: TokenRequest, group: authentication.k8s.io, spec: *spec}
- kind: Scale
  group: autoscaling
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count}}
      root: {type: object, properties: {spec: {type: object, properties: *spec}}}

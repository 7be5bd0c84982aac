# Kinds, in the form of shapes.yaml, with each layout of URLs and each sort of name that changes how a document is worded.

- kind: Apple
  group: fruit.example.k8s.io
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: &both {status: {}, scale: &scale {specReplicasPath: .spec.count, statusReplicasPath: .status.count}}
      selectableFields: [{jsonPath: .spec.count}]
      root: &root
        type: object
        description: Counts <things> & more.
        properties:
          spec: {type: object, properties: {count: {type: integer, default: 1, example: 2, externalDocs: {url: "https://example.io"}}}}
    - {name: v2draft1, served: true, subresources: {scale: *scale}, root: *root}
    - {name: v3, served: true, subresources: {status: {}}, root: {type: object}}
- kind: two-words
  group: 4th.example-site.io
  scope: Cluster
  versions: [{name: v1, served: true, storage: true, subresources: *both, root: *root}]
- {kind: Series, root: *root}
- {kind: "Null", root: *root}
- {kind: blank-list, group: blank.group, root: *root}
- {kind: Deployment, group: apps, root: *root}
- {kind: Pod, group: "", root: *root}

url: /apis/scoped.test/v1/clusters
sample: {apiVersion: scoped.test/v1, kind: Cluster, metadata: {name: sample}, spec: {any: [1, a]}, status: {phase: Set}}
setup:
- do: POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  code: 201
  body:
    metadata: {name: clusters.scoped.test}
    spec:
      group: scoped.test
      scope: Cluster
      names: {plural: clusters, kind: Cluster}
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties: {spec: &free {type: object, x-kubernetes-preserve-unknown-fields: true}, status: *free}
- {do: "GET $url", await: true, code: 200}
steps:
- {do: "POST $url", with: {}, code: 201}
- {do: "PATCH $url/sample", as: merge, body: {status: {phase: Changed}}, code: 200}
- {do: "GET $url/sample/status", code: 404}
- {do: "GET /apis/scoped.test/v1/namespaces/$ns/clusters/sample", note: no route, code: 404}
- {do: "DELETE $url", code: 200}

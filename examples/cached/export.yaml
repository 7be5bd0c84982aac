apiVersion: cache.kcp.io/v1alpha1
kind: ClusterCachedResource
metadata:
  name: sizes
spec:
  group: example.io
  resource: sizes
  labelSelector:
    matchExpressions:
    - {key: draft, operator: DoesNotExist}
---
apiVersion: cache.kcp.io/v1alpha1
kind: ClusterCachedResourceEndpointSlice
metadata:
  name: sizes
spec:
  clusterCachedResource: {name: sizes}
  export: {name: sizes}
---
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata:
  name: v1.sizes.example.io
spec:
  group: example.io
  scope: Cluster
  names: {kind: Size, listKind: SizeList, plural: sizes, singular: size}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      type: object
      properties:
        spec:
          type: object
          properties:
            cpus: {type: integer}
---
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata:
  name: sizes
spec:
  resources:
  - group: example.io
    name: sizes
    schema: v1.sizes.example.io
    storage:
      virtual:
        reference: {apiGroup: cache.kcp.io, kind: ClusterCachedResourceEndpointSlice, name: sizes}

# Apply this beside the schema, in the provider's workspace.
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata:
  name: gadgets
spec:
  resources:
    - {name: gadgets, group: example.io, schema: first.gadgets.example.io}

# Apply this in each workspace that wants Gadgets.
apiVersion: apis.kcp.io/v1alpha2
kind: APIBinding
metadata:
  name: gadgets
spec:
  reference:
    export: {path: "root:factory", name: gadgets}

# Apply this in each workspace that wants Databases. The path is that of the workspace in which you applied service.yaml.
apiVersion: apis.kcp.io/v1alpha2
kind: APIBinding
metadata:
  name: databases
spec:
  reference:
    export: {path: root, name: databases}
  permissionClaims:
    # The provider sees only the Secrets with this label, and those that it creates get it.
    - resource: secrets
      verbs: [get, list, watch, create]
      selector: {matchLabels: {example.io/service: databases}}
      state: Accepted

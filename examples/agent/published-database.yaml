# Apply this in the service cluster.
apiVersion: syncagent.kcp.io/v1alpha1
kind: PublishedResource
metadata:
  name: databases
spec:
  resource: {apiGroup: example.io, kind: Database}
  naming: {strategy: PerNamespace}
  related:
    - identifier: password
      origin: service
      version: v1
      resource: secrets
      object:
        reference: {path: spec.secretName}

# Apply this in the provider's workspace.
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata:
  name: first.databases.example.io
spec:
  group: example.io
  scope: Namespaced
  names: {plural: databases, singular: database, kind: Database, listKind: DatabaseList}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Secret, type: string, jsonPath: .status.secretName}
      schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [user]
            properties:
              user:
                type: string
                maxLength: 63
                x-kubernetes-validations: [{rule: self == oldSelf, message: cannot be changed}]
          status:
            type: object
            properties:
              phase: {type: string, enum: [Pending, Ready]}
              message: {type: string}
              secretName: {type: string}
---
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata:
  name: databases
spec:
  resources:
    - {name: databases, group: example.io, schema: first.databases.example.io}
  permissionClaims:
    - resource: secrets
      verbs: [get, list, watch, create]
      defaultSelector: {matchLabels: {example.io/service: databases}}
---
# Bind this role to the controller's user. It needs none in the consumers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: database-controller
rules:
  - {nonResourceURLs: ["/"], verbs: [access]}
  - {apiGroups: [apis.kcp.io], resources: [apiexportendpointslices], resourceNames: [databases], verbs: [list, watch]}
  - {apiGroups: [apis.kcp.io], resources: [apiexports/content], resourceNames: [databases], verbs: [get, list, watch, create, update]}

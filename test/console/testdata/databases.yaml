apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.db.example.io
spec:
  group: db.example.io
  scope: Namespaced
  names: {plural: databases, singular: database, kind: Database, listKind: DatabaseList}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Engine, type: string, jsonPath: .spec.engine}
        - {name: Size, type: string, expression: 'string(self.spec.sizeGB) + " GB"'}
        - {name: Replicas, type: integer, jsonPath: .spec.replicas}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A managed database with daily backups, in the region of your choice.
          properties:
            spec:
              type: object
              required: [sizeGB]
              properties:
                sizeGB: {type: integer, maximum: 1000, description: The room for data. It can grow later.}
                engine: {type: string, enum: [postgres, mysql], default: postgres}
                replicas: {type: integer, default: 1}
                backup:
                  type: object
                  description: When backups are taken.
                  properties:
                    schedule: {type: string, default: "@daily"}
                users:
                  type: array
                  description: Each gets a password in a Secret.
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, pattern: "^[a-z]+$"}
                      readOnly: {type: boolean}
            status:
              type: object
              properties:
                phase: {type: string}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: failovers.db.example.io
  annotations: {api.kubernetes.io/internal-resource: "true"}
spec:
  group: db.example.io
  scope: Namespaced
  names: {plural: failovers, singular: failover, kind: Failover, listKind: FailoverList}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}

# The API of an ordinary operator, in the service cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.example.io
spec:
  group: example.io
  scope: Namespaced
  names: {plural: databases, kind: Database}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.sizeGB}
        - {name: Phase, type: string, jsonPath: .status.phase}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [secretName]
              properties:
                sizeGB: {type: integer, minimum: 1, default: 1}
                secretName:
                  description: The Secret in which to put the password.
                  type: string
            status:
              type: object
              properties:
                phase: {type: string}
                observedGeneration: {type: integer}

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sizes.example.io
spec:
  group: example.io
  scope: Cluster
  names: {kind: Size, plural: sizes}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              cpus: {type: integer}
---
apiVersion: example.io/v1
kind: Size
metadata: {name: small, labels: {tier: small}}
spec: {cpus: 2}
---
apiVersion: example.io/v1
kind: Size
metadata: {name: large, labels: {tier: large}}
spec: {cpus: 16}
---
apiVersion: example.io/v1
kind: Size
metadata: {name: draft, labels: {draft: "true"}}
spec: {cpus: 64}

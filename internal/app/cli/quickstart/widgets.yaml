apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.quickstart.coppice.dev
spec:
  group: quickstart.coppice.dev
  scope: Namespaced
  names: {plural: widgets, kind: Widget, categories: [all]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.size}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A Widget is something that tenants order from the provider.
          properties:
            spec:
              type: object
              properties:
                size: {type: integer, minimum: 1, maximum: 10, default: 1, description: How large a widget is wanted.}
            status:
              type: object
              properties:
                ready: {type: boolean}

# An ordinary CRD. "coppice export" makes a schema and an export from it, like those beside this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.example.io
spec:
  group: example.io
  scope: Namespaced
  names: {plural: gadgets, singular: gadget, kind: Gadget, listKind: GadgetList, shortNames: [gd]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Colour, type: string, jsonPath: .spec.colour}
        - {name: Buttons, type: integer, jsonPath: .spec.buttons}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              default: {buttons: 2}
              x-kubernetes-validations:
                - {rule: "self.buttons <= 12", message: "a gadget has at most 12 buttons"}
              properties:
                colour: {type: string, default: green, description: The colour of the casing.}
                buttons: {type: integer, default: 2}
                parts:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
            status:
              type: object
              properties:
                assembled: {type: boolean}

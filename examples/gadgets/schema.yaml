# The API that the provider offers. A schema is immutable: a change is a new one, with another prefix.
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata:
  name: first.gadgets.example.io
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

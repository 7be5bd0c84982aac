# The part of Cluster API's Cluster that its columns read.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {plural: clusters, singular: cluster, kind: Cluster, listKind: ClusterList, shortNames: [cl], categories: [cluster-api]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: ClusterClass, type: string, jsonPath: .spec.topology.class}
        - name: ClusterClass_Namespace
          description: The namespace of the ClusterClass, which is the Cluster's own unless it names another.
          type: string
          priority: 1 # only with -o wide
          expression: |
            self.?spec.?topology.?class.orValue('') == '' ? ''
              : self.spec.topology.?classNamespace.orValue('') != '' ? self.spec.topology.classNamespace
              : self.metadata.namespace
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Version, type: string, jsonPath: .spec.topology.version}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                paused: {type: boolean}
                topology:
                  type: object
                  properties:
                    class: {type: string}
                    classNamespace: {type: string}
                    version: {type: string}
            status:
              type: object
              properties:
                phase: {type: string}

# Manifests that leave out what has a default, and spell out what is empty. The samples of testdata/cases are applied too.
- {url: /api/v1/namespaces/$ns/secrets, sample: {apiVersion: v1, kind: Secret, metadata: {name: pin}, stringData: {a: b}}}
- {url: /api/v1/namespaces/$ns/secrets, sample: {apiVersion: v1, kind: Secret, metadata: {name: both}, type: "", data: {a: AQI=, e: ""}, stringData: {a: b, f: ""}}}
- {url: /api/v1/namespaces/$ns/secrets, sample: {apiVersion: v1, kind: Secret, metadata: {name: empty}, data: {}, stringData: {}, immutable: false}}
- {url: /api/v1/namespaces/$ns/configmaps, sample: {apiVersion: v1, kind: ConfigMap, metadata: {name: empty, creationTimestamp: null}, data: {}, binaryData: {a: ""}}}
- {url: /api/v1/namespaces/$ns/configmaps, sample: {apiVersion: v1, kind: ConfigMap, metadata: {name: "null"}, data: null}}
- {url: /api/v1/namespaces/$ns/serviceaccounts, sample: {apiVersion: v1, kind: ServiceAccount, metadata: {name: empty}, secrets: [], imagePullSecrets: []}}
- {url: /api/v1/namespaces, sample: {apiVersion: v1, kind: Namespace, metadata: {name: applied}, spec: {finalizers: []}, status: {}}}
- {url: /api/v1/namespaces/$ns/resourcequotas, sample: {apiVersion: v1, kind: ResourceQuota, metadata: {name: spelled}, spec: {hard: {count/widgets.none.test: 1000, count/others.none.test: 2000m}, scopes: []}}}
- {url: /api/v1/namespaces/$ns/events, sample: {apiVersion: v1, kind: Event, metadata: {name: empty}, involvedObject: {namespace: $ns}, source: {}, count: 0, eventTime: null}}
- {url: /apis/coordination.k8s.io/v1/namespaces/$ns/leases, sample: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: empty}, spec: {holderIdentity: "", leaseTransitions: 0}}}
- {url: /apis/rbac.authorization.k8s.io/v1/namespaces/$ns/roles, sample: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: empty}, rules: []}}
- url: /apis/rbac.authorization.k8s.io/v1/clusterroles
  sample: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: applied}, rules: [{apiGroups: [""], resources: [a], verbs: [get], resourceNames: []}]}
- url: /apis/rbac.authorization.k8s.io/v1/clusterroles
  sample: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: gathering}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {applied: none}}]}, rules: []}
- url: /apis/rbac.authorization.k8s.io/v1/namespaces/$ns/rolebindings
  sample: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: short}, roleRef: {kind: Role, name: a}, subjects: [{kind: User, name: ada}, {kind: ServiceAccount, name: a, apiGroup: ""}]}
- url: /apis/rbac.authorization.k8s.io/v1/clusterrolebindings
  sample: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: applied}, roleRef: {kind: ClusterRole, name: none}, subjects: []}
- url: /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  sample:
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: parts.applied.test, creationTimestamp: null}
    spec:
      group: applied.test
      scope: Namespaced
      preserveUnknownFields: false
      names: {plural: parts, kind: Part, shortNames: []}
      versions:
      - {name: v1, served: true, storage: true, deprecated: false, subresources: {status: {}}, additionalPrinterColumns: [], schema: {openAPIV3Schema: {type: object, required: [], properties: {
          status: {type: object},
          spec: {type: object, properties: {ratio: {type: number}, note: {type: string}, items: {type: array, items: {type: object, properties: {size: {type: integer, default: 1}}}}}}}}}}
    status: {acceptedNames: {kind: "", plural: ""}, conditions: [], storedVersions: []}
- {url: /apis/applied.test/v1/namespaces/$ns/parts, sample: {apiVersion: applied.test/v1, kind: Part, metadata: {name: a}, spec: {ratio: 1.0, note: "", items: [{}]}, status: {}}}
- url: /apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations
  sample:
    apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    metadata: {name: applied}
    webhooks:
    - {name: a.applied.test, clientConfig: {url: "https://hook.invalid", caBundle: ""}, sideEffects: None, admissionReviewVersions: [v1], matchConditions: [], objectSelector: {},
       rules: [{apiGroups: [none.test], apiVersions: [v1], resources: [none], operations: [CREATE]}]}
- url: /apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings
  sample:
    apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata: {name: applied}
    spec: {policyName: none, validationActions: [Warn], matchResources: {resourceRules: []}}

# One of each kind that needs no other workspace. Each document is created in turn.
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: gold}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop, annotations: {note: "naïve ✓"}}, data: {a: b}, binaryData: {raw: AAH/}, immutable: false}
---
{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {word: opensesame}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}, automountServiceAccountToken: false}
---
{apiVersion: v1, kind: Secret, metadata: {name: robot, annotations: {kubernetes.io/service-account.name: robot}}, type: kubernetes.io/service-account-token}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: few, namespace: shop}, spec: {hard: {configmaps: "5"}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: counted, namespace: shop}}
---
{apiVersion: v1, kind: Event, metadata: {name: opened}, involvedObject: {kind: ConfigMap, namespace: default, name: settings}, reason: Opened, message: It is open., type: Normal}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: lock}, spec: {holderIdentity: one, leaseDurationSeconds: 15}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "odd: name"}, rules: [{nonResourceURLs: [/], verbs: [access]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: enter}, roleRef: {kind: ClusterRole, name: "odd: name"}, subjects: [{kind: User, name: alice}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, roleRef: {kind: Role, name: reader}, subjects: [{kind: ServiceAccount, name: robot, namespace: default}]}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: sample}
spec:
  signerName: example.io/signer
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIS01ITUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MyRnRjR3hsTUZrd0V3WUhLb1pJemowQ0FRWUlLb1pJemowRApBUWNEUWdBRU9mVW9ESk9nVVBaN0p6eUpVOXNKUDU4eGJPQVMxOURNWld0Q1I1WE1BMGx6am5GQUV5eFhXY0dRCitVNUViYUdwNXVNbG5FVTRjSnpsSEdhV1htOTdGNkFBTUFvR0NDcUdTTTQ5QkFNQ0EwY0FNRVFDSUVNOG5VT2QKSkZmN3BabmtNVFdWeXVWeFlUQ2VzTFBlaGJRYnp0MlNOeEJlQWlBcEVKdkxQOXJMVEJ0a0cvWEdGL1dUazJTUQo5NVpNcDZPaUZEbGtRY0VwWEE9PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: never-called}
webhooks: [{name: a.example.io, clientConfig: {url: "https://hook.invalid"}, sideEffects: None, admissionReviewVersions: [v1]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: never-called}
webhooks: [{name: a.example.io, clientConfig: {url: "https://hook.invalid"}, sideEffects: None, admissionReviewVersions: [v1]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: named}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}
  validations: [{expression: "object.metadata.name != 'forbidden'"}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: named}, spec: {policyName: named, validationActions: [Deny]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: stamped}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [leases]}]}
  reinvocationPolicy: Never
  mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: {'stamped': 'yes'}}}"}}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: stamped}, spec: {policyName: stamped}}
---
apiVersion: apis.kcp.io/v1alpha1
kind: APIConversion
metadata: {name: second.lamps.example.io}
spec: {conversions: [{from: v1, to: v2, rules: [{field: .spec.colour, destination: .spec.shade}]}]}
---
{apiVersion: topology.kcp.io/v1alpha1, kind: Partition, metadata: {name: everywhere}, spec: {selector: {}}}
---
{apiVersion: topology.kcp.io/v1alpha1, kind: PartitionSet, metadata: {name: named}, spec: {dimensions: [name]}}
---
{apiVersion: workload.kcp.io/v1alpha1, kind: SyncTarget, metadata: {name: east}}
---
apiVersion: scheduling.kcp.io/v1alpha1
kind: Placement
metadata: {name: here}
spec: {locationResource: {version: v1alpha1, resource: synctargets}, locationSelectors: [{}], namespaceSelector: {}}
---
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceAuthenticationConfiguration
metadata: {name: sso}
spec: {jwt: [{issuer: {url: "https://login.example", audiences: [coppice]}, claimMappings: {username: {claim: sub, prefix: "sso:"}}}]}
---
{apiVersion: cache.kcp.io/v1alpha1, kind: ClusterCachedResource, metadata: {name: sizes}, spec: {group: example.io, resource: sizes}}
---
apiVersion: cache.kcp.io/v1alpha1
kind: ClusterCachedResourceEndpointSlice
metadata: {name: sizes}
spec: {clusterCachedResource: {name: sizes}, export: {name: sizes}}
---
{apiVersion: mounts.coppice.dev/v1alpha1, kind: ClusterMount, metadata: {name: edge}, spec: {url: "https://edge.invalid"}}

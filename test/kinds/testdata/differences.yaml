# The ways in which a workspace differs from kube-apiserver 1.34 on purpose.
# docs/reference/kubernetes-differences.md has a row for each name.

- name: cluster-annotation
  reason: Every object has the annotation kcp.io/cluster, so no client owns the map itself, and errors that quote an object show it.
  request: first annotation|PATCH .* strict$
  fields: f:annotations\.\.$|causes\[0\]\.message$
- name: migrated-at-once
  reason: The server migrates a CRD's objects by itself, and one that has none lists only its new storage version.
  request: "^definitions: PATCH .* new storage version$"
  fields: ^\.body\.status\.storedVersions
- name: migrated-at-once
  reason: So a client that shortens the list afterwards changes nothing, and comes to own nothing.
  request: "^definitions: PATCH \\$url/\\$name(/status|  rename)$"
  fields: ^\.body\.metadata\.managedFields\[1\]
- name: established-at-once
  reason: A CRD's names are settled inside the request that asks for them.
  request: (POST|PATCH) (/apis/apiextensions|\$url$|\$url protobuf$|.* rename$)
  fields: ^\.body\.status\.(acceptedNames|conditions)
- name: all-names-or-none
  reason: A CRD with a conflict holds none of its names, so it cannot block a third.
  request: " conflict$"
  fields: ^\.body\.status\.acceptedNames
- name: dotless-groups
  reason: A CRD may add a kind that Kubernetes has and a workspace lacks.
  request: dotless group
  fields: .
- name: containers-marked-like-objects
  reason: A namespace or CRD is marked for deletion as any object is, and a CRD obeys the propagation policy.
  request: "^(namespaces|definitions): (DELETE|.* terminating$)"
  fields: deletionGracePeriodSeconds|generation$
- name: containers-marked-like-objects
  reason: The same, for the finalizer of the policy and the words of a failed precondition.
  request: "^(namespaces|definitions): DELETE .*(propagationPolicy|precondition)"
  fields: finalizers|status\.conditions|details\.kind|message$
- name: controllers
  reason: The kube-apiserver of the test runs alone, so nothing reports on a terminating namespace.
  request: "^namespaces: DELETE .* again"
  fields: status\.conditions
- name: controllers
  reason: The same, for the status of a quota and of a validating policy.
  request: "^(quotas|validating-policies): "
  fields: (body|\]|object)\.status($|\.(hard|used|observedGeneration|typeChecking))
- name: controllers
  reason: The same, for the columns that show a quota's status.
  request: "^quotas: .* table"
  fields: cells\[[12]\]
- name: always-a-status
  reason: An unknown URL below a custom group gets a Status, not plain text.
  request: no route
  fields: ^\.(body|type)
- name: always-a-status
  reason: The same, and a known URL without its namespace gets 405 as it does for built-in kinds.
  request: POST .* no route
  fields: ^\.code
- name: media-type-words
  reason: Built-in kinds refuse a media type in the words that Kubernetes uses for custom ones.
  request: media type
  fields: ^\.body\.(details|message)$
- name: named-create
  reason: A POST to the URL of a custom object is refused, as it is for built-in kinds.
  request: ^custom.* named create
  fields: .
- name: event-group-in-errors
  reason: Errors about an event of events.k8s.io name that group.
  request: ^events-group
  fields: ^\.body\.(details\.group|message)$
- name: quoted-values
  reason: An error quotes a value by its JSON fields, not by those of the server's internal type.
  request: quoted struct
  fields: causes\[\d\]\.message
- name: column-descriptions
  reason: The descriptions of columns come from v1 of 1.37, where Kubernetes takes some from v1beta1.
  request: "^(signing-requests|.*bindings): .* table"
  fields: columnDefinitions\[\d\]\.description
- name: empty-table
  reason: A table without rows has an empty list, where Kubernetes has null for a few kinds.
  request: none.* table
  fields: ^\.body\.rows$
- name: scale-apply
  reason: Server-side apply works on a custom object's /scale, where 1.34 answers 500.
  request: /scale.* forced$
  fields: .
- name: refusal-reason
  reason: A review that refuses says "access denied", whether or not the user may enter the workspace.
  request: "^reviews: .* refused$"
  fields: status\.reason
- name: token-request-managers
  reason: The answer to a TokenRequest, which is never stored, has no managedFields.
  request: POST .*/token
  fields: metadata\.managedFields
- name: mountable-secrets
  reason: The annotation kubernetes.io/enforce-mountable-secrets concerns pods, and draws no warning.
  request: with a warning
  fields: ^\.warnings

# These come from the libraries, which are those of 1.37.
- name: owner-errors
  reason: 1.37 gives the index of a bad owner reference.
  request: bare owner
  fields: ^\.body\.details\.causes
- name: rule-errors
  reason: 1.37 quotes the value that broke a CEL rule, not its type.
  request: " rule$"
  fields: causes\[0\]\.message
- name: status-ownership
  reason: In 1.37 a write to a custom object's /status owns no metadata.
  request: /status.* labels$
  fields: managedFields
- name: crd-columns
  reason: 1.37 has more columns for CRDs.
  request: "^definitions: .* table"
  fields: columnDefinitions|cells
- name: storage-versions
  reason: CRDs and mutating policies are stored as v1, and 1.34 stores them as v1beta1.
  request: "^discovery: .* (customresourcedefinitions|mutatingadmissionpolic.*)$"
  fields: storageVersionHash

# Each workspace of this type has a quota and a role binding that its own admins cannot change.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: project
spec:
  extend:
    with: [{name: universal, path: root}]
  limitAllowedChildren: {none: true}
  manifests:
    - apiVersion: v1
      kind: ResourceQuota
      metadata:
        name: room
        namespace: admin
        annotations: {experimental.quota.kcp.io/cluster-scoped: "true"}
      spec: {hard: {count/secrets: "100"}}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: support}
      roleRef: {kind: ClusterRole, name: cluster-admin}
      subjects: [{kind: Group, name: support}]
---
# A department holds projects, and nothing else.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: department
spec:
  extend:
    with: [{name: universal, path: root}]
  defaultChildWorkspaceType: {name: project, path: root}
  limitAllowedChildren:
    types: [{name: project, path: root}]
---
# Every user may create projects, wherever they may create Workspaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: use-project
rules:
  - {apiGroups: [tenancy.kcp.io], resources: [workspacetypes], resourceNames: [project], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: use-project
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: use-project}
subjects: [{kind: Group, name: "system:authenticated"}]

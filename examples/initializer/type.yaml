# Workspaces of this type stay in Initializing until the controller has populated them.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: project
spec:
  extend:
    with: [{name: universal, path: root}]
  initializer: true
  # All that the controller may do inside a new workspace.
  initializerPermissions:
    - {apiGroups: [""], resources: [namespaces, configmaps], verbs: [create, patch]}
---
# Bind this role to the controller's user, in the type's workspace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: project-initializer
rules:
  - {nonResourceURLs: ["/"], verbs: [access]}
  - {apiGroups: [tenancy.kcp.io], resources: [workspacetypes], resourceNames: [project], verbs: [get, initialize]}

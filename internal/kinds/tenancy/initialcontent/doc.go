// Package initialcontent is what a new workspace contains:
//
//   - The ClusterRoleBinding workspace-admin, for its creator (populate.go).
//   - The namespaces default and kube-system (namespaces.go). As in Kubernetes, each namespace gets the ConfigMap
//     kube-root-ca.crt and the ServiceAccount default, from observers in the write pipeline.
//   - An APIBinding for each default binding of its types (bindings.go). The type universal, in workspacetype/defaults.go, binds the
//     Workspace and Partition APIs. A type can also keep its bindings up to date (maintain.go).
//   - The objects in its types' spec.manifests, which the package manifests writes.
//
// Roles such as admin, edit and view are not copied: they hold in every workspace from system:admin.
//
// Start with Populator.Create in populate.go.
package initialcontent

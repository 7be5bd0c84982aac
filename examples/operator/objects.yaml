# A workspace in a workspace, with a namespace and a ConfigMap. The order does not matter.
apiVersion: operator.kcp.io/v1alpha1
kind: WorkspaceObject
metadata:
  name: shop-settings
spec:
  rootShard: {ref: {name: main}}
  workspace: {path: "root:retail:shop"}
  manifest:
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: settings, namespace: checkout}
    data: {currency: EUR}
---
apiVersion: operator.kcp.io/v1alpha1
kind: WorkspaceObject
metadata:
  name: shop-checkout
spec:
  rootShard: {ref: {name: main}}
  workspace: {path: "root:retail:shop"}
  manifest:
    apiVersion: v1
    kind: Namespace
    metadata: {name: checkout}
---
apiVersion: operator.kcp.io/v1alpha1
kind: WorkspaceObject
metadata:
  name: shop
spec:
  rootShard: {ref: {name: main}}
  workspace: {path: "root:retail"}
  manifest:
    apiVersion: tenancy.kcp.io/v1alpha1
    kind: Workspace
    metadata: {name: shop}
    spec: {}
---
apiVersion: operator.kcp.io/v1alpha1
kind: WorkspaceObject
metadata:
  name: retail
spec:
  rootShard: {ref: {name: main}}
  workspace: {path: root}
  # Without Delete, the workspace outlasts this object.
  managementPolicies: [Create, Update]
  manifest:
    apiVersion: tenancy.kcp.io/v1alpha1
    kind: Workspace
    metadata: {name: retail}

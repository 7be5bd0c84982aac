apiVersion: v1
kind: ServiceAccount
metadata: {name: "coppice-agent-${AGENT}", namespace: "${NAMESPACE}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "coppice-agent:${AGENT}"}
rules:
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
- apiGroups: [syncagent.kcp.io]
  resources: [publishedresources]
  verbs: [get, list, watch]
- apiGroups: [syncagent.kcp.io]
  resources: [publishedresources/status]
  verbs: [patch, update]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: ["coppice-agent:${AGENT}:kinds", "coppice-agent:${AGENT}:secrets"]
  verbs: [get, update, escalate]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: ["coppice-agent:${AGENT}:secrets"]
  verbs: [bind]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  resourceNames: ["coppice-agent:${AGENT}:secrets"]
  verbs: [get]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "coppice-agent:${AGENT}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "coppice-agent:${AGENT}"}
subjects:
- {kind: ServiceAccount, name: "coppice-agent-${AGENT}", namespace: "${NAMESPACE}"}
---
# The agent writes the rules of this role. None are given here, so applying this again keeps them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "coppice-agent:${AGENT}:kinds"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "coppice-agent:${AGENT}:kinds"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "coppice-agent:${AGENT}:kinds"}
subjects:
- {kind: ServiceAccount, name: "coppice-agent-${AGENT}", namespace: "${NAMESPACE}"}
---
# The agent writes the rules of this role too, and binds it in each namespace in which it needs Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "coppice-agent:${AGENT}:secrets"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "coppice-agent:${AGENT}", namespace: "${NAMESPACE}"}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: ["syncagent.${AGENT}"]
  verbs: [get, update]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: ["${AGENT}-token"]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "coppice-agent:${AGENT}", namespace: "${NAMESPACE}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "coppice-agent:${AGENT}"}
subjects:
- {kind: ServiceAccount, name: "coppice-agent-${AGENT}", namespace: "${NAMESPACE}"}

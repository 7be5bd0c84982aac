# Its class is beside it, so CLUSTERCLASS_NAMESPACE shows its own namespace.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: local
spec:
  topology: {class: quick-start, version: v1.34.0}
---
# Its class is elsewhere.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: remote
spec:
  topology: {class: quick-start, classNamespace: otherns, version: v1.34.0}
---
# It has no class, so the cell is empty.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: plain
spec:
  paused: false

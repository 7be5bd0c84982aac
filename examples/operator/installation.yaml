# Two shards, a proxy in front of them, and an admin's kubeconfig in the Secret admin-kubeconfig.
# Have the external address lead to the Service public-front-proxy.
apiVersion: operator.kcp.io/v1alpha1
kind: RootShard
metadata:
  name: main
spec:
  external: {hostname: coppice.example.com, port: 6443}
---
apiVersion: operator.kcp.io/v1alpha1
kind: Shard
metadata:
  name: east
spec:
  rootShard: {ref: {name: main}}
---
apiVersion: operator.kcp.io/v1alpha1
kind: FrontProxy
metadata:
  name: public
spec:
  rootShard: {ref: {name: main}}
---
apiVersion: operator.kcp.io/v1alpha1
kind: Kubeconfig
metadata:
  name: admin
spec:
  target: {frontProxyRef: {name: public}}
  username: admin
  groups: ["system:kcp:admin"]
  validity: 720h
  secretRef: {name: admin-kubeconfig}

# A database operator. People write Databases and Backups; the other three kinds are its bookkeeping.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.db.example.io
spec:
  group: db.example.io
  scope: Namespaced
  names: {plural: databases, kind: Database, shortNames: [db], categories: [all, storage]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backups.db.example.io
spec:
  group: db.example.io
  scope: Namespaced
  names: {plural: backups, kind: Backup, shortNames: [bk], categories: [all, storage]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicas.db.example.io
  annotations:
    api.kubernetes.io/internal-resource: "true"
spec:
  group: db.example.io
  scope: Namespaced
  names: {plural: replicas, kind: Replica, shortNames: [rep], categories: [all, storage]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: failovers.db.example.io
  annotations:
    api.kubernetes.io/internal-resource: "true"
spec:
  group: db.example.io
  scope: Namespaced
  names: {plural: failovers, kind: Failover, shortNames: [fo], categories: [all, storage]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backupchunks.db.example.io
  annotations:
    api.kubernetes.io/internal-resource: "true"
spec:
  group: db.example.io
  scope: Namespaced
  names: {plural: backupchunks, kind: BackupChunk, shortNames: [chunk], categories: [all, storage]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}

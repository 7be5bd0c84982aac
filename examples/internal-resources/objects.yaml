# One object of each kind.
apiVersion: db.example.io/v1
kind: Database
metadata:
  name: orders
---
apiVersion: db.example.io/v1
kind: Backup
metadata:
  name: orders
---
apiVersion: db.example.io/v1
kind: Replica
metadata:
  name: orders
---
apiVersion: db.example.io/v1
kind: Failover
metadata:
  name: orders
---
apiVersion: db.example.io/v1
kind: BackupChunk
metadata:
  name: orders

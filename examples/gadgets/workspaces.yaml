# One workspace for the provider, and one for a tenant.
apiVersion: tenancy.kcp.io/v1alpha1
kind: Workspace
metadata:
  name: factory
---
apiVersion: tenancy.kcp.io/v1alpha1
kind: Workspace
metadata:
  name: shop

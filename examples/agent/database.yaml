# Apply this in a tenant's workspace.
apiVersion: example.io/v1
kind: Database
metadata:
  name: orders
spec:
  sizeGB: 5
  secretName: orders-password

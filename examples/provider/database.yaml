apiVersion: example.io/v1
kind: Database
metadata:
  name: orders
spec:
  user: shop

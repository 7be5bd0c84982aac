apiVersion: example.io/v1
kind: Gadget
metadata:
  name: doorbell
spec:
  buttons: 1

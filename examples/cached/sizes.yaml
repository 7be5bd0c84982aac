apiVersion: example.io/v1
kind: Size
metadata: {name: small, labels: {tier: small}}
spec: {cpus: 2}
---
apiVersion: example.io/v1
kind: Size
metadata: {name: large, labels: {tier: large}}
spec: {cpus: 16}
---
apiVersion: example.io/v1
kind: Size
metadata: {name: draft, labels: {draft: "true"}}
spec: {cpus: 64}

# The operator's image, which shards and proxies run too unless they name another.
image:
  repository: coppice
  # The chart's appVersion by default.
  tag: ""
  # For shards and proxies too.
  pullPolicy: IfNotPresent
# For the operator's pod. A shard or proxy has its own, in spec.image.
imagePullSecrets: []

# Beside kcp-operator, give [workspaceobject]. CRDs and rights are installed only as those that run need them.
controllers: [rootshard, shard, frontproxy, kubeconfig, workspaceobject]
# Turn this off if something else manages the CRDs. Uninstalling the chart never deletes them.
installCRDs: true
# How often a WorkspaceObject's target is read even if no watch tells of a change.
checkInterval: 1m

# One replica works at a time.
replicas: 1
resources:
  requests:
    cpu: 50m
    memory: 128Mi
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

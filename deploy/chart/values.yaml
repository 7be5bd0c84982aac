# The image of the operator and the agent, which shards and proxies run too unless they name another.
image:
  repository: coppice
  # The chart's appVersion by default.
  tag: ""
  # For shards and proxies too.
  pullPolicy: IfNotPresent
# For the pods of the operator and the agent. A shard or proxy has its own, in spec.image.
imagePullSecrets: []

operator:
  # Turn this off to install only the agent.
  enabled: true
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

monitoring:
  # A PrometheusRule with Coppice's alerts. It needs the Prometheus operator's CRDs.
  rules: false
  # A ConfigMap with a dashboard, labelled for Grafana's sidecar.
  dashboard: false
  # Further labels for both, such as the one that your Prometheus selects rules by.
  labels: {}

# An agent that serves an export from this cluster.
agent:
  enabled: false
  # As given to coppice connect.
  export: ""
  # The agent name that coppice connect has printed. It is EXPORT-syncagent by default.
  name: ""
  # What coppice connect --kubeconfig-only writes: give it with --set-file, or name a Secret that has it under the key kubeconfig.
  kubeconfig: ""
  existingSecret: ""
  # A label selector, for a cluster with several agents.
  publishedResourceSelector: ""
  # One replica works at a time.
  replicas: 2
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# What an agent may write in its cluster. Its roles say less, since it generates two of them itself.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: coppice-agent.${AGENT}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"]}
  matchConditions:
  - name: agent
    expression: request.userInfo.username == 'system:serviceaccount:${NAMESPACE}:coppice-agent-${AGENT}'
  variables:
  # The agent reads these three lists too, as JSON.
  - name: verbs
    expression: '["get", "list", "watch", "create", "patch", "delete"]'
  - name: closedGroups
    expression: >-
      ["admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io",
      "authorization.k8s.io", "certificates.k8s.io", "flowcontrol.apiserver.k8s.io", "internal.apiserver.k8s.io", "node.k8s.io",
      "rbac.authorization.k8s.io", "scheduling.k8s.io", "storage.k8s.io", "storagemigration.k8s.io", "syncagent.kcp.io"]
  - name: closedCoreResources
    expression: '["bindings", "namespaces", "nodes", "persistentvolumes", "serviceaccounts"]'
  - name: resource
    expression: request.resource.resource + '.' + request.resource.group
  - name: objects
    expression: '[object, oldObject].filter(o, o != null)'
  - name: name
    expression: variables.objects[0].metadata.?name.orValue('')
  - name: labels
    expression: 'object == null ? {} : object.metadata.?labels.orValue({})'
  - name: oldLabels
    expression: 'oldObject == null ? {} : oldObject.metadata.?labels.orValue({})'
  - name: target
    expression: >-
      variables.resource == 'namespaces.' ? 'namespace' :
      variables.resource == 'clusterroles.rbac.authorization.k8s.io' ? 'role' :
      variables.resource == 'publishedresources.syncagent.kcp.io' && request.?subResource.orValue('') == 'status' ? 'status' :
      request.?namespace.orValue('') == '' ? 'cluster-scoped' :
      request.namespace == '${NAMESPACE}' ? 'own' : 'namespaced'
  - name: enforce
    expression: "'pod-security.kubernetes.io/enforce'"
  - name: tenant
    expression: "'syncagent.kcp.io/remote-object-cluster'"
  - name: usedBy
    expression: "'${AGENT}.used-by.syncagent.kcp.io/'"
  validations:
  - message: in its own namespace the agent writes only its Lease and its token
    expression: >-
      variables.target != 'own' ||
      variables.resource == 'leases.coordination.k8s.io' && variables.name == 'syncagent.${AGENT}' ||
      variables.resource == 'secrets.' && variables.name == '${AGENT}-token'
  - message: the agent writes only in namespaces with a label that starts with ${AGENT}.used-by.syncagent.kcp.io/
    expression: >-
      variables.target != 'namespaced' ||
      has(namespaceObject.metadata.labels) && namespaceObject.metadata.labels.exists(key, key.startsWith(variables.usedBy))
  - message: the agent runs pods only in namespaces with the label pod-security.kubernetes.io/enforce
    expression: >-
      variables.target != 'namespaced' || object == null ||
      !(request.resource.group in ['apps', 'batch'] || variables.resource in ['pods.', 'replicationcontrollers.']) ||
      has(namespaceObject.metadata.labels) && variables.enforce in namespaceObject.metadata.labels
  - message: the agent writes only cluster-scoped objects with the label syncagent.kcp.io/agent-name=${AGENT}
    expression: >-
      variables.target != 'cluster-scoped' ||
      variables.objects.all(o, o.metadata.?labels[?'syncagent.kcp.io/agent-name'].orValue('') == '${AGENT}')
  - message: the agent creates and changes only namespaces that are a tenant's or are labelled for its use
    expression: >-
      variables.target != 'namespace' ||
      (oldObject == null ? variables.labels : variables.oldLabels).exists(key, key == variables.tenant || key.startsWith(variables.usedBy))
  - message: the agent deletes only namespaces that are a tenant's
    expression: variables.target != 'namespace' || object != null || variables.tenant in variables.oldLabels
  - message: the agent may not change whose a namespace is
    expression: >-
      variables.target != 'namespace' || request.operation != 'UPDATE' ||
      variables.labels[?variables.tenant] == variables.oldLabels[?variables.tenant]
  - message: the agent may not loosen a namespace's Pod Security labels
    expression: >-
      variables.target != 'namespace' || object == null ||
      [variables.labels, variables.oldLabels].all(labels, labels.all(key,
        !key.startsWith('pod-security.kubernetes.io/') || variables.labels[?key] == variables.oldLabels[?key] ||
        variables.labels[?key].orValue('') == 'restricted' ||
        variables.labels[?key].orValue('') == 'baseline' && variables.oldLabels[?key].orValue('') != 'restricted'))
  - message: the agent may not write token Secrets
    expression: >-
      variables.resource != 'secrets.' ||
      variables.objects.all(o, !(o.?type.orValue('') in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token']))
  - message: the agent's RoleBindings give only its role for Secrets, to its own account
    expression: >-
      variables.resource != 'rolebindings.rbac.authorization.k8s.io' ||
      variables.objects.all(o, variables.name == 'coppice-agent:${AGENT}:secrets' &&
        o.roleRef.kind == 'ClusterRole' && o.roleRef.name == variables.name && o.?subjects.orValue([]).all(s,
          s.kind == 'ServiceAccount' && s.name == 'coppice-agent-${AGENT}' && s.?namespace.orValue('') == '${NAMESPACE}'))
  - message: the agent changes only the rules of its two roles
    expression: >-
      variables.target != 'role' ||
      variables.name in ['coppice-agent:${AGENT}:kinds', 'coppice-agent:${AGENT}:secrets'] &&
      request.operation == 'UPDATE' && !has(object.aggregationRule) && variables.labels == variables.oldLabels
  - message: the agent's roles may not hold that right
    expression: >-
      variables.target != 'role' || object == null || !has(object.rules) || object.rules == null ||
      object.rules.all(rule, !has(rule.nonResourceURLs) && rule.verbs.all(verb, verb in variables.verbs) &&
        rule.apiGroups.all(group, !group.contains('*') && !(group in variables.closedGroups) &&
          rule.resources.all(resource, resource.matches('^[a-z0-9-]+(/status)?$') &&
            !(group == '' && resource.split('/')[0] in variables.closedCoreResources) &&
            (group == '' && resource == 'secrets') == (variables.name == 'coppice-agent:${AGENT}:secrets'))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: coppice-agent.${AGENT}
spec:
  policyName: coppice-agent.${AGENT}
  validationActions: [Deny]

# The rules match nothing, so no webhook is ever called.
url: /apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations
sample:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata: {name: sample}
  webhooks:
  - &hook
    name: one.example.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "https://webhook.invalid/check"}
    rules: [{operations: [CREATE], apiGroups: [nothing.test], apiVersions: [v1], resources: [nothings], scope: "*"}]
steps:
- {do: "POST $url", with: {webhooks: [{}]}, code: 422}
- {do: "POST $url", with: {webhooks: [*hook, *hook]}, code: 422}
- {do: "POST $url", with: {webhooks: [{<<: *hook, failurePolicy: Odd, matchPolicy: Odd, timeoutSeconds: 31}]}, code: 422}
- {do: "POST $url", with: {webhooks: [{name: short, admissionReviewVersions: [v9, v9, "1"], sideEffects: Some, clientConfig: {url: "http://a:b@webhook.invalid/?c=d#e"}}]}, code: 422}
- {do: "POST $url", with: {webhooks: [{name: a.b.c, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {path: a//B, port: 0}}}]}, code: 422}
- do: POST $url
  code: 422
  with:
    webhooks:
    - name: a.b.c
      admissionReviewVersions: [v1]
      sideEffects: None
      clientConfig: {url: "https://webhook.invalid"}
      rules:
      - {}
      - {operations: ["*", ODD], apiGroups: ["*", a], apiVersions: ["*", ""], resources: ["*/*", a, ""], scope: Odd}
      - {operations: [CREATE], apiGroups: [a], apiVersions: [a], resources: ["*", a, a/*, a/b, "*/c", b/c]}
- {do: "POST $url", with: {webhooks: [{<<: *hook, namespaceSelector: {matchLabels: {a: "-"}}, objectSelector: {matchExpressions: [{key: a, operator: In}]}}]}, code: 422}
- {do: "POST $url", with: {webhooks: [{<<: *hook, matchConditions: [{}, {name: a, expression: "1"}, {name: a, expression: "nothing"}, {name: "a b", expression: "true"}]}]}, code: 422}
- {do: "POST $url", with: {webhooks: [{<<: *hook, matchConditions: [{name: a, expression: "object.metadata.name == 'a'"}]}]}, code: 201}
- {do: "PATCH $url/sample", as: strategic, body: {webhooks: [{name: two.example.test, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: a, name: b}}}]}, code: 200}
- {do: "DELETE $url/sample", code: 200}

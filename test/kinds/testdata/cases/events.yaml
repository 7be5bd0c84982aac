url: /api/v1/namespaces/$ns/events
sample:
  apiVersion: v1
  kind: Event
  metadata: {name: sample}
  involvedObject: {apiVersion: v1, kind: ConfigMap, namespace: $ns, name: subject, uid: u, resourceVersion: "3", fieldPath: data}
  reason: Tested
  message: " It was tested. "
  type: Normal
  source: {component: tester, host: bench}
  firstTimestamp: "2001-01-01T00:00:00Z"
  lastTimestamp: "2011-01-01T00:00:00Z"
  count: 2
steps:
- {do: "POST $url", with: {involvedObject: {namespace: other}}, code: 422}
- {do: "POST $url", with: {involvedObject: {namespace: null}}, code: 422}
- {do: "POST /api/v1/namespaces/default/events?dryRun=All", with: {involvedObject: {namespace: null}}, code: 201}
- {do: "POST $url", with: {eventTime: "2001-01-01T00:00:00.000000Z", reason: null}, code: 422}
- {do: "POST $url", with: {eventTime: "2001-01-01T00:00:00.000000Z", reportingComponent: a b, reportingInstance: $x129, action: $x129, reason: $x129, message: $x1025}, code: 422}
- {do: "POST $url", with: {}, code: 201}
- {do: "POST $url", body: {metadata: {name: bare}, involvedObject: {namespace: $ns}, reportingComponent: other}, code: 201}
- {do: "GET $url", accept: table, code: 200}
- {do: "GET $url?fieldSelector=involvedObject.kind%3DConfigMap,involvedObject.name%3Dsubject,involvedObject.namespace%3D$ns,involvedObject.uid%3Du", code: 200}
- {do: "GET $url?fieldSelector=involvedObject.apiVersion%3Dv1,involvedObject.resourceVersion%3D3,involvedObject.fieldPath%3Ddata", code: 200}
- {do: "GET $url?fieldSelector=reason%3DTested,type%3DNormal,source%3Dtester", code: 200}
- {do: "GET $url?fieldSelector=source%3Dother,reportingComponent%3Dother", code: 200}
- {do: "GET $url?fieldSelector=regarding.name%3Dsubject", code: 400}
- {do: "PATCH $url/sample", as: strategic, body: {count: 3, message: Again.}, code: 200}
- {do: "GET /apis/events.k8s.io/v1/namespaces/$ns/events", code: 200}
- {do: "PATCH /apis/events.k8s.io/v1/namespaces/$ns/events/sample", as: merge, body: {metadata: {labels: {a: b}}}, note: across groups, code: 200}
- {do: "DELETE /apis/events.k8s.io/v1/namespaces/$ns/events/sample?propagationPolicy=Foreground", code: 200}
- {do: "GET $url/sample", code: 404}

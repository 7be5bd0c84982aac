url: /apis/events.k8s.io/v1/namespaces/$ns/events
sample:
  apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: sample}
  eventTime: "2001-01-01T00:00:00.000001Z"
  regarding: {apiVersion: v1, kind: ConfigMap, namespace: $ns, name: subject}
  related: {kind: Secret, name: other}
  reportingController: example.io/tester
  reportingInstance: one
  action: Test
  reason: Tested
  note: It was tested.
  type: Warning
steps:
- {do: "POST $url", body: {metadata: {name: bare}}, code: 422}
- {do: "POST $url", with: {reportingController: null, reportingInstance: null, action: null, reason: null, type: Odd}, code: 422}
- {do: "POST $url", with: {note: $x1025, series: {count: 1}}, code: 422}
- {do: "POST $url", with: {deprecatedCount: 1, deprecatedSource: {host: a}, deprecatedFirstTimestamp: "2001-01-01T00:00:00Z", deprecatedLastTimestamp: "2001-01-01T00:00:00Z"}, code: 422}
- {do: "POST $url", with: {regarding: {namespace: null}}, code: 422}
- {do: "POST /apis/events.k8s.io/v1/namespaces/default/events?dryRun=All", with: {regarding: {namespace: null}}, code: 201}
- {do: "POST $url", with: {}, code: 201}
- {do: "PATCH $url/sample", as: merge, body: {note: b, reason: b, type: Normal, action: b, reportingController: b, reportingInstance: b, deprecatedCount: 1}, code: 422}
- {do: "PATCH $url/sample", as: merge, body: {eventTime: "2002-01-01T00:00:00.000000Z", deprecatedLastTimestamp: "2002-01-01T00:00:00Z"}, code: 422}
- {do: "PATCH $url/sample", as: merge, body: {regarding: {name: b}, related: {name: b}, deprecatedSource: {host: b}}, note: quoted struct, code: 422}
- {do: "PATCH $url/sample", as: merge, body: {series: {count: 1}}, code: 422}
- {do: "PATCH $url/sample", as: strategic, body: {series: {count: 4, lastObservedTime: "2011-01-01T00:00:00.000000Z"}}, code: 200}
- {do: "GET $url", accept: table, code: 200}
- {do: "GET $url?fieldSelector=regarding.name%3Dsubject,regarding.kind%3DConfigMap,reportingController%3Dexample.io/tester,reason%3DTested,type%3DWarning", code: 200}
- {do: "GET $url?fieldSelector=involvedObject.name%3Dsubject", code: 400}
- {do: "GET /api/v1/namespaces/$ns/events/sample", code: 200}
- {do: "DELETE $url", code: 200}

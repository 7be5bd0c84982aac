url: /apis/columns.test/v1/namespaces/$ns/reports
skipCommon: true
sample:
  apiVersion: columns.test/v1
  kind: Report
  metadata: {name: full, labels: {app.io/tier: gold}}
  spec:
    text: "a <b> & \"c\""
    whole: 7
    big: 9007199254740993
    fraction: -2.75
    flag: true
    time: "2001-02-03T04:05:06Z"
    list: [1, two, {three: 3}]
    map: {b: [x], a: 1.5}
    conditions: [{type: Synced, status: "False"}, {type: Ready, status: "True"}, {type: Ready, status: Twice}]
    topology: {classNamespace: other}
setup:
- do: POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  code: 201
  body:
    metadata: {name: reports.columns.test}
    spec:
      group: columns.test
      scope: Namespaced
      names: {plural: reports, kind: Report}
      versions:
      - name: v1
        served: true
        storage: true
        schema: &schema
          openAPIV3Schema: {type: object, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
        additionalPrinterColumns:
        - {name: Text, type: string, jsonPath: .spec.text, description: Some text., format: password}
        - {name: Whole as text, type: string, jsonPath: .spec.whole, priority: 1}
        - {name: Fraction as text, type: string, jsonPath: .spec.fraction}
        - {name: Flag as text, type: string, jsonPath: .spec.flag}
        - {name: List, type: string, jsonPath: .spec.list}
        - {name: Map, type: string, jsonPath: .spec.map}
        - {name: Whole, type: integer, jsonPath: .spec.whole, format: int32}
        - {name: Big, type: integer, jsonPath: .spec.big}
        - {name: Truncated, type: integer, jsonPath: .spec.fraction}
        - {name: Text as integer, type: integer, jsonPath: .spec.text}
        - {name: Fraction, type: number, jsonPath: .spec.fraction}
        - {name: Widened, type: number, jsonPath: .spec.whole}
        - {name: Flag, type: boolean, jsonPath: .spec.flag}
        - {name: Whole as boolean, type: boolean, jsonPath: .spec.whole}
        - {name: Time, type: date, jsonPath: .spec.time}
        - {name: Text as date, type: date, jsonPath: .spec.text}
        - {name: Whole as date, type: date, jsonPath: .spec.whole}
        - {name: Missing, type: string, jsonPath: .spec.missing.too}
        - {name: Label, type: string, jsonPath: '.metadata.labels.app\.io/tier'}
        - {name: First, type: string, jsonPath: ".spec.conditions[*].type"}
        - {name: Last, type: string, jsonPath: ".spec.conditions[-1:].status"}
        - {name: Filtered, type: string, jsonPath: '.spec.conditions[?(@.type=="Ready")].status'}
        - {name: Beyond, type: string, jsonPath: ".spec.list[9]"}
        - {name: Union, type: string, jsonPath: "..['spec.topology.classNamespace','metadata.namespace']"}
        - {name: Union, type: string, jsonPath: ".['spec.topology.classNamespace','metadata.namespace']"}
      - name: v2
        served: true
        storage: false
        schema: *schema
        additionalPrinterColumns:
        - {name: Before, type: string, jsonPath: .apiVersion}
        - {name: Unparsable, type: string, jsonPath: ".spec.list[0"}
        - {name: After, type: string, jsonPath: .spec.text}
      - {name: v3, served: true, storage: false, schema: *schema}
- {do: "GET $url", await: true, code: 200}
steps:
- {do: "GET $url", accept: table, note: no rows, code: 200}
- {do: "POST $url", with: {}, accept: table, code: 201}
- {do: "POST $url", with: {metadata: {name: bare, labels: null}, spec: null}, code: 201}
- {do: "POST $url", body: {apiVersion: columns.test/v1, kind: Report, metadata: {name: odd}, spec: {text: null, whole: "7", time: "", list: [], conditions: {}}}, code: 201}
- {do: "GET $url", accept: table, code: 200}
- {do: "GET $url?includeObject=Object", accept: table, code: 200}
- {do: "GET $url?includeObject=None&limit=2", accept: table, code: 200}
- {do: "GET $url/full", accept: table, code: 200}
- {do: "GET $url?watch=true&timeoutSeconds=1&fieldSelector=metadata.name%3Dfull", accept: table, code: 200}
- {do: "GET /apis/columns.test/v2/namespaces/$ns/reports", accept: table, note: ends at the unparsable path, code: 200}
- {do: "GET /apis/columns.test/v3/namespaces/$ns/reports", accept: table, note: only the age, code: 200}

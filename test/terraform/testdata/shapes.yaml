# Kinds whose schemas OpenAPI v2 could lose, with objects of each.
#
# A kind has the properties of its `spec`, or its whole `root`, or `versions`. An object is all
# but its kind and name, and ROUND in it becomes a number that grows with each update.
# `replaced` marks a root with no properties, which the provider cannot update in place even with a CRD.
# It takes the type from the manifest then, which so has to name the annotation that the server adds.
# `restless` names an object with an explicit null, for which the provider always plans an update, even with a CRD.

- kind: Scalar
  spec:
    round: {type: integer}
    text: {type: string}
    flag: {type: boolean}
    count: {type: integer}
    ratio: {type: number}
    mode: {type: string, enum: [fast, safe], default: safe}
    port: &port {x-kubernetes-int-or-string: true}
    ports: {type: array, items: *port}
    portsByName: {type: object, additionalProperties: *port}
    optional: {type: object, nullable: true, properties: {port: *port}}
    formatted: {type: string, format: int-or-string}
    quantity:
      x-kubernetes-int-or-string: true
      anyOf: [{type: integer}, {type: string}]
      pattern: '^[0-9.]+(m|Ki|Mi|Gi)?$'
  objects:
    set:
      spec:
        round: ROUND
        text: hello
        flag: true
        count: 7
        ratio: 0.25
        mode: fast
        port: 80
        ports: [80, "50%"]
        portsByName: {http: 80, share: "50%"}
        optional: {port: 8080}
        formatted: named
        quantity: 512Mi
    coerced:
      spec: {round: ROUND, text: 12, flag: false, count: "7", ratio: "0.5", port: "50%", optional: {port: "50%"}, quantity: 2}

- kind: Nullable
  restless: nulled
  root:
    type: object
    properties:
      spec:
        type: object
        required: [round, demanded]
        properties:
          round: {type: integer}
          demanded: {type: string, nullable: true}
          count: {type: integer, nullable: true}
          contact: {type: object, nullable: true, properties: {name: {type: string}, onCall: {type: boolean, default: true}}}
          list: {type: array, nullable: true, items: {type: string}}
          members: {type: array, items: {type: integer, nullable: true}}
          map: {type: object, nullable: true, additionalProperties: {type: string}}
          values: {type: object, additionalProperties: {type: integer, nullable: true}}
  objects:
    set:
      spec: {round: ROUND, demanded: a, count: "3", contact: {name: ada}, list: [a, b], members: [1, "2"], map: {a: b}, values: {a: 1, b: "2"}}
    omitted:
      spec: {round: ROUND, demanded: a}
    nulled:
      spec: {round: ROUND, demanded: a, count: null, contact: null, list: null, map: null}

- kind: Preserving
  spec:
    round: {type: integer}
    typeless: {x-kubernetes-preserve-unknown-fields: true}
    bare: &open {type: object, x-kubernetes-preserve-unknown-fields: true}
    declared: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {name: {type: string}, level: {type: integer, default: 4}}}
    map: {type: object, x-kubernetes-preserve-unknown-fields: true, additionalProperties: {type: integer}}
    array: {type: array, x-kubernetes-preserve-unknown-fields: true, items: {type: integer}}
    mixed: {type: array, items: *open}
  objects:
    set:
      spec:
        round: ROUND
        typeless: [a, 1]
        bare: {depth: ROUND, inner: {hosts: [a, b]}}
        declared: {name: ada}
        map: {a: "1"}
        array: ["1", 2]
        mixed: [{a: 1}, {b: [text]}]

- kind: Container
  spec:
    round: {type: integer}
    empty: {type: object, properties: {unset: {type: string}}}
    shapeless: {type: object, properties: {}}
    map: {type: object, additionalProperties: {type: string}}
    list: {type: array, items: {type: string}}
    objects: {type: object, additionalProperties: {type: object, properties: {size: {type: integer, default: 2}, note: {type: string}}}}
    lists: {type: object, additionalProperties: {type: array, items: {type: integer}}}
    anything: {type: object, additionalProperties: true}
    declaredOrAnything: {type: object, additionalProperties: true, properties: {name: {type: string}}}
    set: {type: array, x-kubernetes-list-type: set, items: {type: string}}
    keyed:
      type: array
      x-kubernetes-list-type: map
      x-kubernetes-list-map-keys: [name]
      items: {type: object, required: [name], properties: {name: {type: string}, weight: {type: integer}}}
    deep:
      type: object
      properties:
        a: {type: array, items: {type: object, nullable: true, properties: {b: {type: object, additionalProperties: {type: array, items: {type: object, properties: {c: {type: integer, default: 9}, d: {type: string}}}}}}}}
  objects:
    set:
      spec:
        round: ROUND
        objects: {a: {note: first}, b: {size: 5}}
        lists: {a: [1, 2], b: []}
        anything: {a: 1, b: text}
        declaredOrAnything: {name: ada}
        set: [b, a]
        keyed: [{name: one, weight: ROUND}, {name: two}]
        deep: {a: [{b: {key: [{d: leaf}]}}]}
    empty:
      spec: {round: ROUND, empty: {}, shapeless: {}, map: {}, list: []}

- kind: Embedding
  spec:
    round: {type: integer}
    open: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
    closed:
      type: object
      x-kubernetes-embedded-resource: true
      properties:
        apiVersion: {type: string}
        kind: {type: string}
        data: {type: object, additionalProperties: {type: string}}
    unused: {type: object, x-kubernetes-embedded-resource: true, required: [kind], properties: {note: {type: string}}}
  objects:
    set:
      spec:
        round: ROUND
        open: {apiVersion: v1, kind: ConfigMap, metadata: {name: inner}, data: {a: b}}
        closed: {apiVersion: v1, kind: ConfigMap, data: {a: b}}

- kind: Junction
  spec:
    round: {type: integer}
    all: {type: integer, allOf: [{minimum: 1}, {maximum: 9}]}
    any: {type: string, anyOf: [{pattern: ^a}, {pattern: ^b}]}
    one: {type: object, properties: {left: {type: string}, right: {type: string}}, oneOf: [{required: [left]}, {required: [right]}]}
    none: {type: string, not: {enum: [forbidden]}}
    checked: {type: integer, x-kubernetes-validations: [{rule: self < 100}]}
  objects:
    set:
      spec: {round: ROUND, all: "5", any: apple, one: {left: l}, none: fine, checked: 1}

- kind: OpenRoot
  root:
    type: object
    x-kubernetes-preserve-unknown-fields: true
    properties:
      spec: {type: object, properties: {round: {type: integer}, size: {type: integer, default: 3}}}
  objects:
    set: {spec: {round: ROUND}}

- kind: FreeRoot
  replaced: true
  root: *open
  objects:
    set: {metadata: {annotations: &cluster {kcp.io/cluster: ""}}, spec: {round: ROUND, whatever: [a]}}

- kind: BareRoot
  replaced: true
  root: {type: object}
  objects:
    set: {metadata: {annotations: *cluster, labels: {round: rROUND}}}

- kind: Specless
  root:
    type: object
    properties:
      apiVersion: {type: string}
      kind: {type: string}
      metadata: {type: object, properties: {name: {type: string, maxLength: 20}}}
      round: {type: integer}
  objects:
    set: {round: ROUND}

- kind: Versioned
  versions:
    - name: v1
      served: true
      storage: true
      root: {type: object, properties: {spec: {type: object, properties: {round: {type: integer}, name: {type: string}}}}}
    - name: v2
      served: true
      root: {type: object, properties: {spec: {type: object, properties: {round: {type: number}, name: {type: string}, tags: {type: array, items: {type: string}}}}}}
    - name: v3
      root: {type: object, properties: {spec: {type: string}}}
  objects:
    first: {spec: {round: ROUND, name: a}}
    second: {apiVersion: example.io/v2, spec: {round: ROUND, name: b}}

- kind: lowercase
  scope: Cluster
  spec:
    round: {type: integer}
  objects:
    set: {spec: {round: ROUND}}

url: /api/v1/namespaces/$ns/secrets
sample: {apiVersion: v1, kind: Secret, metadata: {name: sample}, data: {a: AQI=}}
steps:
- {do: "POST $url", with: {data: {"a/b": AQI=}}, code: 422}
- {do: "POST $url", with: {stringData: {big: $x1048577}}, code: 422}
- {do: "POST $url", with: {type: kubernetes.io/service-account-token}, code: 422}
- {do: "POST $url", with: {type: kubernetes.io/dockercfg}, code: 422}
- {do: "POST $url", with: {type: kubernetes.io/dockercfg, stringData: {.dockercfg: "{"}}, code: 422}
- {do: "POST $url", with: {type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "[]"}}, code: 422}
- {do: "POST $url", with: {type: kubernetes.io/basic-auth}, code: 422}
- {do: "POST $url", with: {type: kubernetes.io/ssh-auth, stringData: {ssh-privatekey: ""}}, code: 422}
- {do: "POST $url", with: {type: kubernetes.io/tls}, code: 422}
- {do: "POST $url?dryRun=All", with: {type: kubernetes.io/basic-auth, stringData: {username: ada}}, code: 201}
- {do: "POST $url?dryRun=All", with: {type: kubernetes.io/tls, stringData: {tls.crt: a, tls.key: b}}, code: 201}
- {do: "POST $url?dryRun=All", with: {type: kubernetes.io/tls, data: {tls.crt: $certificate, tls.key: $key}}, code: 201}
- {do: "POST $url", with: {type: example.io/own, stringData: {a: wins, b: added}}, code: 201}
- {do: "GET $url?fieldSelector=type%3Dexample.io/own", code: 200}
- {do: "GET $url?fieldSelector=type!%3Dexample.io/own", code: 200}
- {do: "PATCH $url/sample", as: merge, body: {type: Opaque}, code: 422}
- {do: "PATCH $url/sample", as: strategic, body: {stringData: {c: patched}, immutable: true}, code: 200}
- {do: "PATCH $url/sample", as: merge, body: {stringData: {c: again}}, code: 422}
- {do: "PATCH $url/applied?fieldManager=one", as: apply, with: {metadata: {name: applied}, data: null, stringData: {a: b}}, note: stringData, code: 201}
- {do: "PATCH $url/applied?fieldManager=one", as: apply, with: {metadata: {name: applied}, data: null, stringData: {a: c}}, note: stringData, code: 200}
- {do: "DELETE $url/sample", code: 200}

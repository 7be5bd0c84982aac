package operator

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// In these tests no pod runs, and nothing makes the operator call a server. A Shard
// or FrontProxy would when it is deleted, so those stay.

const container = ".spec.template.spec.containers[0]"

func testRendering(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	n.create("Shard", "east", joinMain+
		`, clusterDomain: east.example, etcd: {endpoints: ["https://a:2379", "https://b:2379"], tlsConfig: {secretRef: {name: etcd}}},
  replicas: 3, image: {tag: v2, imagePullSecrets: [{name: pull}]}, resources: {limits: {memory: 1Gi}},
  extraVolumes: [{name: more, configMap: {name: more}}], extraVolumeMounts: [{name: more, mountPath: /more}],
  deploymentTemplate: {spec: {template: {metadata: {labels: {team: a, app.kubernetes.io/name: mine}},
      spec: {nodeSelector: {disk: fast}}}}}`).OK()
	n.await("shards/east", "RootShard", "False/InvalidReference").Has(".status.phase",
		"Provisioning").Has(kit.Condition("Available", "reason"), "DeploymentUnavailable")
	n.create("FrontProxy", "public", joinMain+`, externalHostname: "public.example:8443", auth: {dropGroups: ["a,b", c]},
  serviceTemplate: {metadata: {annotations: {a: b}}, spec: {type: NodePort}},
      certificateTemplates: {server: {spec: {dnsNames: [also.example]}}}`).OK()
	n.create("Kubeconfig", "k", `target: {frontProxyRef: {name: public}}, username: u, validity: 1h, secretRef: {name: k}`).OK()
	n.await("kubeconfigs/k", "ReferenceValid", "False/ReferenceNotFound").Has(".status.phase", "Failed")
	n.setSecret("etcd", "tls.crt", "a", "tls.key", "b", "ca.crt", "c", "ca.key", "not for pods")
	n.create("RootShard", "main", external).OK()

	n.await("rootshards/main", "Available", "False/ReplicasUnavailable")
	n.Get(n.url("statefulsets/main-kcp")).Has(container+".image",
		"coppice:latest").Has(".spec.volumeClaimTemplates[0].spec.resources.requests.storage", "10Gi").
		Has(".spec.selector.matchLabels",
			`{"app.kubernetes.io/component":"rootshard","app.kubernetes.io/instance":"main",`+
				`"app.kubernetes.io/managed-by":"kcp-operator","app.kubernetes.io/name":"kcp"}`).
		Has(".spec.template.spec.volumes[*].secret.secretName", "main-kcp-join main-kcp-encryption-key")
	rootURL := "https://main-kcp." + n.name + ".svc.cluster.local:6443"
	if root := n.joinFile("main-kcp-join"); root.Name != "root" || root.URL != rootURL {
		t.Errorf("the root's join file is for the %s at %s", root.ID, root.URL)
	}

	n.await("shards/east", "Available", "False/ReplicasUnavailable").Has(kit.Condition("RootShard", "reason"), "Valid")
	east := n.Get(n.url("deployments/east-shard-kcp")).Has(".spec.replicas", "3").Has(container+".image",
		"coppice:v2").Has(container+".resources", `{"limits":{"memory":"1Gi"}}`).
		Has(".spec.template.spec.imagePullSecrets[*].name", "pull").Has(".spec.template.spec.nodeSelector.disk", "fast").
		Has(".spec.template"+kit.Label("team"), "a").Has(".spec.template"+kit.Label("app.kubernetes.io/name"), "kcp").
		Has(`.spec.template.spec.volumes[?(@.name=="etcd")].secret.items[*].key`, "ca.crt tls.crt tls.key")
	kit.Contains(t, east.Field(container+".args"), "--etcd-servers=https://a:2379,https://b:2379",
		"--etcd-keyfile=/etc/coppice/etcd/tls.key", "--shard-external-url=https://coppice.example.com:443")
	if shard := n.joinFile("east-shard-kcp-join"); shard.URL != "https://east-shard-kcp."+n.name+".svc.east.example:6443" ||
		shard.RootURL != rootURL {
		t.Errorf("the shard's join file leads from %s to %s", shard.URL, shard.RootURL)
	}
	n.Post(n.url("configmaps"), "{metadata: {name: more}, data: {a: b}}").OK()
	n.Await(n.url("deployments/east-shard-kcp"), ".metadata.generation", "2")

	n.await("frontproxies/public", "Available", "False/ReplicasUnavailable")
	n.Get(n.url("services/public-front-proxy")).Has(".spec.type", "NodePort").Has(".spec.ports[0].port",
		"8443").Has(".spec.ports[0].targetPort", "6443").Has(kit.Annotation("a"), "b")
	kit.Contains(t, n.Get(n.url("deployments/public-front-proxy")).Field(container+".args[*]"), `--authentication-drop-groups="a,b",c`)
	for _, host := range []string{"public.example", "also.example", "public-front-proxy." + n.name + ".svc"} {
		kit.Must(t, leaf(t, []byte(n.joinFile("public-front-proxy-join").Serving.Certificate)).VerifyHostname(host))
	}
	issued, err := clientcmd.Load(n.secret("k", "kubeconfig"))
	kit.Must(t, err)
	if server := issued.Clusters[issued.Contexts[issued.CurrentContext].Cluster].Server; server !=
		"https://public.example:8443/clusters/root" || len(issued.Contexts) != 2 {
		t.Errorf("the kubeconfig leads to %s, and has %d contexts", server, len(issued.Contexts))
	}

	// Replicas from before storage format 2 had no key, and must all stop before the first new one starts.
	const unavailable = ".spec.strategy.rollingUpdate.maxUnavailable"
	since := n.Get(n.url("deployments/east-shard-kcp")).Has(unavailable, "25%").Field(".metadata.resourceVersion")
	changes := n.Watch(n.url("deployments") + "?watch=1&fieldSelector=metadata.name=east-shard-kcp&resourceVersion=" + since)
	dropKey := func() string {
		return n.Do(http.MethodPatch, n.url("deployments/east-shard-kcp"), "application/strategic-merge-patch+json",
			`{"spec": {"template": {"spec": {"volumes": [{"name": "encryption-key", "$patch": "delete"}],
  "containers": [{"name": "coppice", "volumeMounts": [{"mountPath": "/etc/coppice/encryption-key", "$patch": "delete"}]}]}}}}`).OK().Field(
			".metadata.generation")
	}
	dropped, _ := strconv.Atoi(dropKey())
	for event := changes.Next(); event.Field(unavailable) != "100%"; event = changes.Next() {
		// A reconciliation that was under way has put the key back, without having seen it missing.
		if generation, _ := strconv.Atoi(event.Field(".metadata.generation")); generation > dropped {
			dropped, _ = strconv.Atoi(dropKey())
		}
	}

	// A key that has been used is never made anew, and the user's own is taken.
	key := string(n.secret("main-kcp-encryption-key", "encryption.key"))
	n.Delete(n.url("secrets/main-kcp-encryption-key")).OK()
	kit.Contains(t, message(n.await("rootshards/main", "Ready", "False/InvalidReference"), "Ready"), "main-kcp-encryption-key is gone")
	n.setSecret("main-kcp-encryption-key", "encryption.key", key)
	n.await("rootshards/main", "Ready", "False/ReplicasUnavailable")

	// What someone changes or deletes is put back.
	n.Patch(n.url("services/main-kcp"), "{spec: {selector: {app.kubernetes.io/instance: other}}}").OK()
	n.Await(n.url("services/main-kcp"), `.spec.selector.app\.kubernetes\.io/instance`, "main")
	n.Delete(n.url("services/main-kcp")).OK()
	n.AwaitCode(n.url("services/main-kcp"), http.StatusOK)
}

func testIgnoredFields(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	n.create("RootShard", "main",
		`external: {hostname: a.example, port: 443, privatePort: 444}, replicas: 2, cache: {ref: {name: c}, embedded: {enabled: true}},
  proxy: {replicas: 1}, kcpVirtualWorkspace: {name: v}, auth: {dropGroups: [a], oidc: {issuerURL: "https://a.example", clientID: a,
      clientSecret: hunter2}},
  certificateTemplates: {service-account: {}, server: {spec: {privateKey: {algorithm: RSA}}}}`).OK()
	ignored := message(n.await("rootshards/main", "FieldsHonored", "False/FieldsIgnored"), "FieldsHonored")
	kit.Contains(t, ignored, "external.privatePort", "replicas", "cache.ref",
		"cache.embedded", "spec.proxy", "kcpVirtualWorkspace", "dropGroups",
		"oidc.clientSecret", "certificateTemplates.service-account", "certificateTemplates.server.spec.privateKey")
	n.awaitEvent("main", "FieldsIgnored")
	n.Get(n.url("statefulsets/main-kcp")).Has(".spec.replicas", "1")

	// A volume's template cannot change, which must not hold up the rest.
	n.Patch(n.url("rootshards/main"), "{spec: {storage: {size: 20Gi}, image: {repository: other}}}").OK()
	kit.Contains(t, message(n.await("rootshards/main", "FieldsHonored", "False"), "FieldsHonored"), "edit its PersistentVolumeClaim")
	n.Get(n.url("statefulsets/main-kcp")).Has(container+".image", "other:latest")

	n.create("FrontProxy", "public",
		joinMain+`, additionalPathMappings: [{path: /a, backend: b, backend_server_ca: c, proxy_client_cert: d, proxy_client_key: e}]`).OK()
	kit.Contains(t, message(n.await("frontproxies/public", "FieldsHonored", "False"), "FieldsHonored"), "additionalPathMappings")
	n.create("Kubeconfig", "k",
		`target: {rootShardRef: {name: main}}, username: u, validity: 1h, secretRef: {name: k},
  certificateTemplate: {spec: {issuerRef: {name: i}}}`).OK()
	kit.Contains(t, message(n.await("kubeconfigs/k", "FieldsHonored", "False"), "FieldsHonored"), "certificateTemplate.spec.issuerRef")
}

func testBadInput(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	const invalid = http.StatusUnprocessableEntity
	n.create("RootShard", "a.b", external).Want(invalid, "part of a Service's")
	n.create("RootShard", "a", "").Want(invalid, "spec.external: Required")
	n.create("RootShard", "a", external+`, shardBaseURL: "http://a"`).Want(invalid, "shardBaseURL")
	n.create("Shard", "root", joinMain).Want(invalid, "RootShard's own shard")
	n.create("FrontProxy", "a", joinMain+", externalHostname: a, "+external).Want(invalid, "either external or externalHostname")
	kubeconfig := func(name, target, validity, secret string) *kit.Response {
		return n.create("Kubeconfig", name,
			fmt.Sprintf("target: {%s}, username: u, validity: %s, secretRef: {name: %s}", target, validity, secret))
	}
	const toMain = "rootShardRef: {name: main}"
	kubeconfig("a", toMain+", shardRef: {name: a}", "1h", "a").Want(invalid, "give one of")
	kubeconfig("a", toMain, "30d", "a").Want(invalid, "spec.validity")

	n.create("RootShard", "main", external).OK()
	kubeconfig("endless", toMain, "99999999999h", "a").OK()
	n.await("kubeconfigs/endless", "Ready", "False/InvalidSpec").Has(".status.phase", "Failed")

	// Nothing that is somebody else's is overwritten, least of all an authority.
	key := n.secret("main-client-ca", "tls.key")
	kubeconfig("greedy", toMain, "1h", "main-client-ca").OK()
	n.await("kubeconfigs/greedy", "Ready", "False/NameTaken")
	n.Patch(n.url("kubeconfigs/greedy"), "{spec: {secretRef: {name: own}}}").OK()
	n.await("kubeconfigs/greedy", "Ready", "True")
	n.Patch(n.url("secrets/main-client-ca"), "{stringData: {tls.crt: spoiled}}").OK()
	kit.Contains(t, message(n.await("rootshards/main", "Ready", "False/InvalidReference"), "Ready"), "main-client-ca must hold")
	if !bytes.Equal(n.secret("main-client-ca", "tls.key"), key) {
		t.Error("the authority has been replaced")
	}
	n.Post(n.url("services"), "{metadata: {name: taken-kcp}, spec: {ports: [{port: 80}]}}").OK()
	n.create("RootShard", "taken", external).OK()
	n.await("rootshards/taken", "Ready", "False/NameTaken")
	n.Get(n.url("services/taken-kcp")).Has(".spec.ports[*].port", "80")
}

func testAuthorities(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	trusts := func(root string, authority pki.Pair) {
		t.Helper()
		kit.Eventually(t, func() error {
			if !bytes.Equal(n.secret(root+"-server-ca", "ca.crt"), authority.Cert) {
				return errors.New("clients are given another authority")
			}
			return leaf(t, []byte(n.joinFile(root+"-kcp-join").Serving.Certificate)).CheckSignatureFrom(leaf(t, authority.Cert))
		})
	}
	newAuthority := func(secret string) pki.Pair {
		authority, err := pki.NewAuthority(secret)
		kit.Must(t, err)
		// As Windows saves it, and with the key in the same file.
		n.setSecret(secret, "tls.crt", "\ufeff"+strings.ReplaceAll(string(authority.Cert)+string(authority.Key), "\n", "\r\n"),
			"tls.key", string(authority.Key))
		return authority
	}
	n.create("RootShard", "own", external+
		", certificates: {caSecretRef: {name: company}}, certificateTemplates: {server: {spec: {duration: 10s, renewBefore: 5s}}}").OK()
	n.await("rootshards/own", "Ready", "False/InvalidReference")
	trusts("own", newAuthority("company"))
	trusts("own", newAuthority("company"))

	// A renewal rolls the pods.
	const digest = `.spec.template.metadata.annotations.operator\.kcp\.io/mounted-digest`
	n.AwaitCode(n.url("statefulsets/own-kcp"), http.StatusOK)
	first, before := n.joinFile("own-kcp-join").Certificate.Leaf, n.Get(n.url("statefulsets/own-kcp")).Field(digest)
	kit.Eventually(t, func() error {
		if !n.joinFile("own-kcp-join").Certificate.Leaf.NotAfter.After(first.NotAfter) ||
			n.Get(n.url("statefulsets/own-kcp")).Field(digest) == before {
			return errors.New("not renewed")
		}
		return nil
	})
	n.remove("rootshards/own")

	const issued = external + ", certificates: {issuerRef: {name: company, kind: ClusterIssuer}}"
	n.create("RootShard", "without", issued).OK()
	kit.Contains(t, message(n.await("rootshards/without", "FieldsHonored", "False"), "FieldsHonored"), "cert-manager is not installed")
	n.joinFile("without-kcp-join")
	n.remove("rootshards/without")

	// The test plays cert-manager's part.
	n.Post(kit.CRDs,
		`{metadata: {name: certificates.cert-manager.io}, spec: {group: cert-manager.io, scope: Namespaced,
    names: {kind: Certificate, plural: certificates},
  versions: [{name: v1, served: true, storage: true,
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`).OK()
	n.AwaitCode(n.url("certificates"), http.StatusOK)
	n.create("RootShard", "with", issued).OK()
	n.Await(n.url("certificates/with-ca"), ".spec.isCA", "true").Has(".spec.secretName", "with-ca").Has(".spec.issuerRef.kind",
		"ClusterIssuer")
	n.await("rootshards/with", "Ready", "False/InvalidReference")
	trusts("with", newAuthority("with-ca"))
}

package operator

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

const shards = "/apis/core.kcp.io/v1alpha1/shards"

func TestInstallations(t *testing.T) {
	t.Parallel()
	c := startCluster(t) // with no values
	group(t, c, map[string]func(*testing.T, *cluster){
		"whole way": testWholeWay, "replicas": testReplicas, "kubeconfig": testKubeconfig, "configuration": testConfiguration,
		"rendering": testRendering, "ignored": testIgnoredFields, "bad input": testBadInput, "authorities": testAuthorities,
		"pods": testPods, "stuck pod": testStuckPod, "lost authority": testLostAuthority, "inheritance": testInheritance,
		"agent": testAgent,
	})
	// Last, since the others would wait while the Lease expires.
	t.Run("crash", func(t *testing.T) { testCrashes(t, c) })
	if logs := c.logs(); strings.Contains(logs, "is forbidden: User \"system:serviceaccount:") {
		t.Errorf("the chart grants too little:\n%s", logs)
	}
}

// loopback returns the shardBaseURL that stands in for a shard's Service.
func (n *namespace) loopback(service string) string {
	return fmt.Sprintf(`shardBaseURL: "https://127.0.0.1:%d"`, n.cluster.expose(n.t, n.name, service))
}

const (
	external = "external: {hostname: coppice.example.com, port: 443}"
	joinMain = "rootShard: {ref: {name: main}}"
)

// startRoot runs the RootShard main in a new namespace, and returns an admin's client for its root workspace.
func (c *cluster) startRoot(t *testing.T, settings string) (*namespace, *kit.Client) {
	t.Helper()
	n := c.newNamespace(t, "", true)
	n.create("RootShard", "main", external+", "+n.loopback("main-kcp")+", "+settings).OK()
	n.create("Kubeconfig", "admin",
		`target: {rootShardRef: {name: main}}, username: admin, groups: ["system:kcp:admin"], validity: 1h, secretRef: {name: admin}`).OK()
	n.await("rootshards/main", "Ready", "True")
	return n, n.clientOf("admin")
}

func (n *namespace) clientOf(secret string) *kit.Client {
	n.t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig(n.secret(secret, "kubeconfig"))
	kit.Must(n.t, err)
	return kit.NewClient(n.t, config)
}

func (n *namespace) joinFile(secret string) *joinfile.Identity {
	n.t.Helper()
	identity, err := joinfile.Parse(n.secret(secret, "join.yaml"))
	kit.Must(n.t, err)
	return identity
}

func leaf(t *testing.T, text []byte) *x509.Certificate {
	t.Helper()
	chain, err := cert.ParseCertsPEM(text)
	kit.Must(t, err)
	return chain[0]
}

// reach is AwaitCode for a server that may be down.
func reach(client *kit.Client, path string, code int) {
	client.T.Helper()
	kit.Eventually(client.T, func() error {
		response, err := client.Try(http.MethodGet, path, "", nil)
		if err == nil && response.Code != code {
			err = fmt.Errorf("want %d from %s", code, response)
		}
		return err
	})
}

func inMain(path, manifest string) string {
	return fmt.Sprintf(`%s, workspace: {path: %q}, manifest: %s`, joinMain, path, manifest)
}

// testWholeWay applies the examples, in which only the addresses are changed.
func testWholeWay(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", true)
	public := c.expose(t, n.name, "public-front-proxy")
	installation := strings.NewReplacer(
		"external: {hostname: coppice.example.com, port: 6443}",
		fmt.Sprintf("external: {hostname: 127.0.0.1, port: %d}\n  %s", public, n.loopback("main-kcp")),
		"name: east\nspec:", "name: east\nspec:\n  "+n.loopback("east-shard-kcp"),
	).Replace(kit.Example(t, "operator/installation.yaml"))
	if strings.Count(installation, "shardBaseURL") != 2 {
		t.Fatalf("a shard would be looked up by its Service's name:\n%s", installation)
	}
	objects := kit.Example(t, "operator/objects.yaml")
	n.kubectl(objects+"---\n"+installation, "apply", "-f", "-")
	n.kubectl("", "wait", "rootshards,shards,frontproxies,kubeconfigs,workspaceobjects", "--all", "--for=condition=Ready", "--timeout=2m")
	n.Get(n.url("rootshards/main")).Has(".status.phase", "Running").Has(".status.shards[*].name",
		"east").Has(kit.Condition("FieldsHonored", "status"), "True")
	n.Get(n.url("deployments/public-front-proxy")).Has(".status.readyReplicas", "2")

	kubectl := kit.NewCommand(t, "kubectl", kit.WriteFile(t, "kubeconfig", string(n.secret("admin-kubeconfig", "kubeconfig"))))
	kit.Contains(t, kubectl.Run("", "get", "workspace", "retail"), "Ready", fmt.Sprintf("https://127.0.0.1:%d/clusters/", public))
	admin := n.clientOf("admin-kubeconfig")
	admin.In("root:retail:shop").Get(kit.Namespaces+"/checkout/configmaps/settings").Has(".data.currency", "EUR")

	// A target on the other shard is written, and watched, through the root.
	admin.Await(shards, kit.Names, "east root")
	admin.Patch(shards+"/east", "{metadata: {labels: {region: east}}}").OK()
	n.create("WorkspaceObject", "far", inMain("root", kit.Workspace("far", "location: {selector: {matchLabels: {region: east}}}"))).OK()
	n.create("WorkspaceObject", "far-settings", inMain("root:far", settings("a", "a: wanted"))).OK()
	if synced := message(n.await(object("far-settings"), "Synced", "True"), "Synced"); synced != "" {
		t.Errorf("the target is not watched: %s", synced)
	}
	admin.In("root:far").Patch(kit.ConfigMaps+"/a", "{data: {a: drifted}}").OK()
	admin.In("root:far").Await(kit.ConfigMaps+"/a", ".data.a", "wanted")

	// Members that are deleted are revoked.
	n.create("Kubeconfig", "direct",
		`target: {rootShardRef: {name: main}}, username: admin, groups: ["system:kcp:admin"], validity: 1h, secretRef: {name: direct}`).OK()
	direct := n.clientOf("direct")
	admin.Patch(shards+"/east", `{metadata: {annotations: {experimental.core.kcp.io/unschedulable: "true"}}}`).OK()
	former := []*joinfile.Identity{n.joinFile("east-shard-kcp-join"), n.joinFile("public-front-proxy-join")}
	n.Delete(n.url("shards/east")).OK()
	kit.Contains(t, message(n.await("shards/east", "Ready", "False/ShardNotEmpty"), "Ready"), "it holds", "operator.kcp.io/force-delete")
	direct.In("root:far").Get(kit.ConfigMaps + "/a").OK()
	n.Delete(n.url("workspaceobjects")).OK()
	n.Await(n.url("workspaceobjects"), kit.Names, "")
	direct.Get(kit.Workspaces).Has(kit.Names, "retail")
	direct.Delete(kit.Workspaces + "/retail").OK()
	direct.Await(kit.Workspaces, kit.Names, "")
	n.AwaitCode(n.url("shards/east"), http.StatusNotFound)
	n.remove("frontproxies/public")
	direct.Get(shards).Has(kit.Names, "root")
	var revoked struct{ Data joinfile.Revocations }
	direct.Get(kit.Namespaces + "/" + joinfile.RevocationsNamespace + "/configmaps/" + joinfile.RevocationsName).OK().Into(&revoked)
	for _, identity := range former {
		if !revoked.Data.Covers(identity.ID, identity.Certificate.Leaf) {
			t.Errorf("the %s is not among %v", identity.ID, revoked.Data)
		}
	}
	n.Await(n.url("rootshards/main"), ".status.shards", "")

	// They can come back, and then all goes at once with the namespace.
	n.kubectl(objects+"---\n"+installation, "apply", "-f", "-")
	n.kubectl("", "wait", "shards,frontproxies,workspaceobjects", "--all", "--for=condition=Ready", "--timeout=2m")
	direct.Await(shards, kit.Names, "east root")
	n.Delete(kit.Namespaces + "/" + n.name).OK()
	for _, resource := range []string{"rootshards", "shards", "frontproxies", "kubeconfigs", "workspaceobjects", "pods"} {
		n.Await(n.url(resource), kit.Names, "")
	}
}

// testCrashes kills the server and the operator while they work, and then deletes the RootShard and brings it back.
func testCrashes(t *testing.T, c *cluster) {
	n, admin := c.startRoot(t, "")
	const count = 30
	for i := range count {
		name := fmt.Sprint("w", i)
		n.create("WorkspaceObject", name+"-settings", inMain("root:"+name, settings("a", "a: b"))).OK()
		n.create("WorkspaceObject", name, inMain("root", kit.Workspace(name, ""))).OK()
		switch i {
		case count / 3:
			c.kill(t, n.name, "main-kcp-", func() {
				n.create("WorkspaceObject", "meanwhile", inMain("root", settings("a", ""))).OK()
				n.await(object("meanwhile"), "Available", "False/WorkspaceConnectionFailed")
			})
			reach(admin, "/api", http.StatusOK)
		case 2 * count / 3:
			c.kill(t, operatorNamespace, operatorPod, func() {}) // its successor waits for the Lease to expire
		}
	}
	n.kubectl("", "wait", "workspaceobjects", "--all", "--for=condition=Ready", "--timeout=2m")
	for i := range count {
		admin.In(fmt.Sprint("root:w", i)).Get(kit.ConfigMaps+"/a").Has(".data.a", "b")
	}

	address := n.Get(n.url("rootshards/main")).Field(".spec.shardBaseURL")
	n.remove("rootshards/main")
	n.remove(object("w0"))
	n.awaitEvent("w0", "TargetLeft")
	n.Await(n.url("pods"), kit.Names, "")
	n.Await(n.url("secrets"), kit.Names, "admin main-ca main-client-ca main-kcp-encryption-key main-member-ca")
	n.Get(n.url("persistentvolumeclaims")).Has(kit.Names, "data-main-kcp-0").Has(".items[*].metadata.ownerReferences", "")
	n.create("RootShard", "main", fmt.Sprintf("%s, shardBaseURL: %q", external, address)).OK()
	reach(admin.In("root:w0"), kit.ConfigMaps+"/a", http.StatusOK)
}

func testReplicas(t *testing.T, c *cluster) {
	n, admin := c.startRoot(t, fmt.Sprintf(`etcd: {endpoints: [%q], prefix: /one}`, kit.Etcd(t)))
	n.Get(n.url("statefulsets")).Has(kit.Names, "")
	n.Get(n.url("deployments/main-kcp")).Has(".status.readyReplicas", "2")
	admin.Post(kit.ConfigMaps, kit.ConfigMap("name: a")).OK()
	for _, address := range c.addresses(n.name, "main-kcp-", 6443) {
		replica := rest.CopyConfig(admin.Config)
		replica.Host = "https://" + address + "/clusters/root"
		kit.NewClient(t, replica).Get(kit.ConfigMaps + "/a").OK()
	}

	// A second installation on the same prefix does not start, even with the same key.
	n.setSecret("other-kcp-encryption-key", "encryption.key", string(n.secret("main-kcp-encryption-key", "encryption.key")))
	n.create("RootShard", "other", external+", replicas: 1, etcd: "+
		n.Get(n.url("rootshards/main")).Field(".spec.etcd")+", "+n.loopback("other-kcp")).OK()
	kit.Eventually(t, func() error {
		if !strings.Contains(c.logs(), "holds the root shard of another installation") {
			return errors.New("the second root shard has not been refused")
		}
		return nil
	})
	n.remove("rootshards/other")

	// A count that the spec does not give is left to others.
	n.Patch(n.url("deployments/main-kcp/scale"), "{spec: {replicas: 1}}").OK()
	n.Patch(n.url("rootshards/main"), "{spec: {deploymentTemplate: {metadata: {labels: {seen: now}}}}}").OK()
	n.Await(n.url("deployments/main-kcp"), kit.Label("seen"), "now").Has(".spec.replicas", "1")
	n.Patch(n.url("rootshards/main"), "{spec: {replicas: 0}}").OK()
	n.await("rootshards/main", "Available", "False/ReplicasUnavailable")
	n.Patch(n.url("rootshards/main"), "{spec: {etcd: null}}").Want(http.StatusUnprocessableEntity, "no data")
}

// testConfiguration checks that the server takes every flag that a shard can be given, and that pods follow their Secrets.
func testConfiguration(t *testing.T, c *cluster) {
	n, admin := c.startRoot(t, "")
	hook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"apiVersion": "v1", "kind": "Status", "status": "Success"}`))
	}))
	t.Cleanup(hook.Close)
	hookCA, err := cert.EncodeCertificates(hook.Certificate())
	kit.Must(t, err)
	users, err := pki.NewAuthority("users")
	kit.Must(t, err)
	n.setSecret("hook", "kubeconfig", kubeconfigText(t, &rest.Config{
		Host: hook.URL, TLSClientConfig: rest.TLSClientConfig{CAData: hookCA},
	}), "ca.crt", string(hookCA))
	n.setSecret("users", "tls.crt", string(users.Cert))
	n.Post(n.url("configmaps"),
		`{metadata: {name: audit},
    data: {rules: "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [ann]}]"}}`).OK()
	n.Patch(n.url("rootshards/main"),
		fmt.Sprintf(`{spec: {logging: {level: 1}, clientCABundleRef: {name: users}, extraArgs: [--profiling=false],
  auth: {tokenAuthFile: {secretName: tokens}, webhook: {configSecretName: hook, version: v1, cacheAuthenticationTTL: 1m},
    oidc: {issuerURL: %q, clientID: "$(HOME)", usernameClaim: email, usernamePrefix: "u:", groupsClaim: groups, groupsPrefix: "g:",
        caFileRef: {name: hook}}},
  authorization: {webhook: {configSecretName: hook, version: v1, allowPaths: [/version], cacheAuthorizedTTL: 1m, cacheUnauthorizedTTL: 1s}},
  audit: {policy: {configMap: {name: audit, key: rules}}, webhook: {configSecretName: hook, mode: batch, version: audit.k8s.io/v1,
      initialBackoff: 1s,
    batchBufferSize: 100, batchMaxSize: 10, batchMaxWait: 1s, batchThrottleEnable: true, batchThrottleBurst: 5, batchThrottleQPS: "2.5",
    truncateEnabled: true, truncateMaxBatchSize: 1000000, truncateMaxEventSize: 10000}}}}`, hook.URL)).OK()

	// The pod that runs is not replaced by one that could not start.
	waiting := n.await("rootshards/main", "Ready", "False/InvalidReference").Has(kit.Condition("Available", "status"), "True")
	kit.Contains(t, message(waiting, "Ready"), "the Secret tokens does not exist")
	n.Get(n.url("statefulsets/main-kcp")).Has(".metadata.generation", "1")

	as := func(token string) *kit.Client {
		config := rest.AnonymousClientConfig(admin.Config)
		config.BearerToken = token
		return kit.NewClient(t, config)
	}
	n.setSecret("tokens", "token.csv", "first,ann,1\n")
	reach(as("first"), "/api", http.StatusOK)
	reach(as("").At(""), "/version", http.StatusOK)
	kit.Contains(t, n.Get(n.url("statefulsets/main-kcp")).Field(".spec.template.spec.containers[0].args"), "--oidc-client-id=$$(HOME)")
	bob, err := users.IssueClient("bob")
	kit.Must(t, err)
	config := rest.AnonymousClientConfig(admin.Config)
	config.CertData, config.KeyData = bob.Cert, bob.Key
	kit.NewClient(t, config).Get("/api").OK()

	n.setSecret("tokens", "token.csv", "second,ann,1\n")
	reach(as("second"), "/api", http.StatusOK)
	n.await("rootshards/main", "Ready", "True")
}

func testKubeconfig(t *testing.T, c *cluster) {
	n, admin := c.startRoot(t, "")
	const (
		bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings?labelSelector=operator.kcp.io/kubeconfig"
		roles    = ".items[*].roleRef.name"
		ann      = "kubeconfigs/ann"
	)
	uid := n.create("Kubeconfig", "ann",
		`target: {rootShardRef: {name: main}}, username: ann, groups: [staff], validity: 1h, secretRef: {name: ann},
  targetWorkspace: "root:a",
  authorization: {clusterRoleBindings: {clusterRoles: ["system:kcp:workspace:access", view]}}`).OK().Field(".metadata.uid")
	kit.Contains(t, message(n.await(ann, "Available", "False/BindingsNotReady"), "Available"), "root:a does not exist")
	admin.Post(kit.Workspaces, kit.Workspace("a", "")).OK()
	admin.Post(kit.Workspaces, kit.Workspace("b", "")).OK()
	n.await(ann, "Available", "True/SecretsReady").Has(".status.phase", "Ready").Has(".status.targetName",
		"RootShard/main").Has(".status.authorization.provisionedCluster", "root:a")
	admin.In("root:a").Get(bindings).Has(kit.Names, uid+":system:kcp:workspace:access "+uid+":view").Has(".items[*].subjects[*].name",
		"kubeconfig:ann kubeconfig:ann")
	holder := n.clientOf("ann")
	holder.Get(kit.ConfigMaps).OK()
	kit.Contains(t, holder.Post("/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").Has(".status.userInfo.username",
		"ann").Field(".status.userInfo.groups"), "staff", "kubeconfig:ann")

	edit := func(spec string) {
		t.Helper()
		n.Patch(n.url(ann), "{spec: {"+spec+"}}").OK()
		n.await(ann, "Ready", "True")
	}
	issued := string(n.secret("ann", "kubeconfig"))
	edit(`authorization: {clusterRoleBindings: {clusterRoles: ["system:kcp:workspace:access"]}}`)
	holder.Get(kit.ConfigMaps).Want(http.StatusForbidden)
	if string(n.secret("ann", "kubeconfig")) != issued {
		t.Error("a change of roles has issued a new certificate")
	}
	edit(`targetWorkspace: "root:b", secretRef: {name: moved}`)
	admin.In("root:a").Get(bindings).Has(roles, "")
	admin.In("root:b").Get(bindings).Has(roles, "system:kcp:workspace:access")
	n.Get(n.url("secrets/ann")).Want(http.StatusNotFound)
	n.clientOf("moved").Get("/api").OK()

	// The Secret is renewed in time, and mended.
	edit("validity: 10s, certificateTemplate: {spec: {renewBefore: 5s}}")
	first := leaf(t, n.clientOf("moved").Config.CertData)
	kit.Eventually(t, func() error {
		if next := leaf(t, n.clientOf("moved").Config.CertData); !next.NotAfter.After(first.NotAfter) {
			return errors.New("not renewed")
		} else if !pki.IssuedAt(next).Before(first.NotAfter) {
			t.Fatal("the certificate was renewed after it had expired")
		}
		return nil
	})
	edit("validity: 1h")
	n.Patch(n.url("secrets/moved"), "{stringData: {kubeconfig: spoiled}}").OK()
	kit.Eventually(t, func() error {
		_, err := clientcmd.Load(n.secret("moved", "kubeconfig"))
		return err
	})

	n.remove(ann)
	admin.In("root:b").Get(bindings).Has(roles, "")
	n.AwaitCode(n.url("secrets/moved"), http.StatusNotFound)

	// A workspace that is gone holds nothing up.
	n.create("Kubeconfig", "bob", `target: {rootShardRef: {name: main}}, username: bob, validity: 1h, secretRef: {name: bob},
  authorization: {clusterRoleBindings: {cluster: "root:a", clusterRoles: [view]}}`).OK()
	n.await("kubeconfigs/bob", "Ready", "True")
	admin.In("root:a").Get(bindings).Has(roles, "view")
	admin.Delete(kit.Workspaces + "/a").OK()
	n.remove("kubeconfigs/bob")
}

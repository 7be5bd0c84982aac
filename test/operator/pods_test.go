package operator

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// As in rendering_test.go, no pod runs in these tests.

const (
	podSpec  = ".spec.template.spec"
	someEtcd = `etcd: {endpoints: ["https://etcd.invalid:2379"]}`
)

// testPods checks what a real cluster needs: for rollouts, drains, local images, assigned users and KMS plugins.
func testPods(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	n.create("RootShard", "main", external+", "+someEtcd+`, deploymentTemplate: {spec: {template: {spec: {securityContext: {}}}}},
  extraVolumes: [{name: kms, emptyDir: {}}], extraVolumeMounts: [{name: kms, mountPath: /kms}],
  sidecars: [{name: kms, image: plugin, args: [--socket=/kms/socket], volumeMounts: [{name: kms, mountPath: /kms}]}]`).OK()
	n.create("Shard", "east", joinMain).OK()
	n.create("FrontProxy", "public", joinMain).OK()
	for _, name := range []string{"rootshards/main", "shards/east", "frontproxies/public"} {
		n.await(name, "Ready", "False/ReplicasUnavailable")
	}
	root := n.Get(n.url("deployments/main-kcp")).Has(container+".imagePullPolicy", "IfNotPresent").
		Has(podSpec+".topologySpreadConstraints[*].topologyKey", "kubernetes.io/hostname topology.kubernetes.io/zone").
		Has(podSpec+".securityContext['runAsUser','runAsGroup','fsGroup']", "").Has(podSpec+".securityContext.runAsNonRoot", "true").
		Has(podSpec+".initContainers[0]['image','restartPolicy']", "plugin Always")
	kit.Contains(t, root.Field(container+".args"), "--shutdown-delay-duration=5s")
	n.Await(n.url("deployments/main-kcp"), ".status.replicas", "2") // so the pods are "restricted"
	east := n.Get(n.url("statefulsets/east-shard-kcp")).Has(podSpec+".securityContext['runAsUser','fsGroup']", "65532 65532")
	kit.Contains(t, east.Field(container+".args"), "--join-timeout=9m")
	kit.Contains(t, n.Get(n.url("deployments/public-front-proxy")).Field(container+".args"),
		"--fallback-shard=east=https://east-shard-kcp."+n.name)

	budgets := n.url("poddisruptionbudgets")
	n.Get(budgets).Has(kit.Names, "main-kcp public-front-proxy").Has(".items[*].spec.maxUnavailable", "1 1")
	n.Post(budgets,
		"{metadata: {name: own}, spec: {minAvailable: 1, selector: {matchLabels: {app.kubernetes.io/component: front-proxy}}}}").OK()
	n.Await(budgets, kit.Names, "main-kcp own")
}

// testStuckPod has the StatefulSet's controller leave an outdated pod alone, as that of some releases does if the pod is not ready.
func testStuckPod(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	n.create("RootShard", "main", external+", image: {tag: broken}").OK()
	n.AwaitCode(n.url("pods/main-kcp-0"), http.StatusOK)
	n.Patch(n.url("statefulsets/main-kcp"), "{spec: {updateStrategy: {type: OnDelete, rollingUpdate: null}}}").OK()
	n.Patch(n.url("rootshards/main"), "{spec: {image: {tag: mended}}}").OK()
	n.Await(n.url("pods"), ".items[*].spec.containers[0].image", "coppice:mended")
	n.Get(n.url("statefulsets/main-kcp")).Has(".spec.updateStrategy.type", "OnDelete")
}

func testLostAuthority(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	n.create("RootShard", "main", external).OK()
	n.await("rootshards/main", "Ready", "False/ReplicasUnavailable")
	n.AwaitCode(n.url("persistentvolumeclaims/data-main-kcp-0"), http.StatusOK)
	joined := n.secret("main-kcp-join", "join.yaml")
	lost := func(secret, trace string) {
		t.Helper()
		kit.Contains(t, message(n.await("rootshards/main", "Ready", "False/AuthorityLost"), "Ready"), secret+" is gone", trace)
		n.Get(n.url("secrets/" + secret)).Want(http.StatusNotFound)
	}
	for _, name := range []string{"main-member-ca", "main-client-ca", "main-ca"} {
		var saved map[string]any
		n.Get(n.url("secrets/" + name)).Into(&saved)
		n.Delete(n.url("secrets/" + name)).OK()
		lost(name, "workload main-kcp")
		delete(saved["metadata"].(map[string]any), "resourceVersion")
		text, err := json.Marshal(saved)
		kit.Must(t, err)
		n.Post(n.url("secrets"), string(text)).OK()
		n.await("rootshards/main", "Ready", "False/ReplicasUnavailable")
	}
	if !bytes.Equal(n.secret("main-kcp-join", "join.yaml"), joined) {
		t.Error("the join file has been replaced")
	}

	// Only the volume is left, as after a restore into another cluster.
	n.remove("rootshards/main")
	n.AwaitCode(n.url("statefulsets/main-kcp"), http.StatusNotFound)
	n.Delete(n.url("secrets")).OK()
	n.create("RootShard", "main", external).OK()
	lost("main-member-ca", "PersistentVolumeClaim data-main-kcp-0")
	n.Patch(n.url("rootshards/main"), `{metadata: {annotations: {operator.kcp.io/new-authorities: "true"}}}`).OK()
	n.await("rootshards/main", "Ready", "False/ReplicasUnavailable")
}

// testInheritance checks that a Shard which names no settings gets the RootShard's, also when those change.
func testInheritance(t *testing.T, c *cluster) {
	n := c.newNamespace(t, "", false)
	users, err := pki.NewAuthority("users")
	kit.Must(t, err)
	n.setSecret("users", "tls.crt", string(users.Cert))
	n.setSecret("hook", "kubeconfig", "unread")
	n.Post(n.url("configmaps"), "{metadata: {name: audit}, data: {policy.yaml: unread}}").OK()
	n.create("RootShard", "main", external).OK()
	n.create("Shard", "east", joinMain).OK()
	n.await("shards/east", "Ready", "False/ReplicasUnavailable")
	n.Patch(n.url("rootshards/main"), `{spec: {clientCABundleRef: {name: users}, audit: {policy: {configMap: {name: audit}}},
  authorization: {webhook: {configSecretName: hook}}}}`).OK()
	kit.Eventually(t, func() error {
		args := n.Get(n.url("statefulsets/east-shard-kcp")).Field(container + ".args")
		if !strings.Contains(args, "--audit-policy-file=") || !strings.Contains(args, "--authorization-webhook-config-file=") ||
			!bytes.Contains(n.secret("east-shard-kcp-join", "client-ca.crt"), users.Cert) {
			return errors.New("the shard lacks the root shard's settings: " + args)
		}
		return nil
	})
}

// testSubsets takes a cluster that has none of the members' kinds.
func testSubsets(t *testing.T, c *cluster) {
	for _, controller := range []string{"rootshard", "shard", "frontproxy", "kubeconfig"} {
		rendered := kit.NewCommand(t, "helm", c.kubeconfig).Run("", "template",
			filepath.Join(kit.Root(), "deploy", "chart"), "--set", "controllers={"+controller+"}")
		kit.Contains(t, rendered, "name: rootshards.operator", "name: shards.operator", "name: frontproxies.operator")
	}
	c.helm(t, "upgrade", "controllers={kubeconfig}")
	c.awaitOperator(t)
	n := c.newNamespace(t, "", false)
	n.create("Kubeconfig", "k", "target: {shardRef: {name: east}}, username: u, validity: 1h, secretRef: {name: k}").OK()
	n.await("kubeconfigs/k", "ReferenceValid", "False/ReferenceNotFound")
}

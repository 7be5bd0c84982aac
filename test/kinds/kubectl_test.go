package kinds

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func list(items ...string) string {
	return "apiVersion: v1\nkind: List\nitems: [" + strings.Join(items, ", ") + "]"
}

func TestKubectlAppliesAndCompares(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kubectl := ws.command(t, "kubectl")
	settings := func(data, metadata string) string {
		return `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, ` + metadata + `}, data: {` + data + `}}`
	}
	const url = kit.ConfigMaps + "/settings"
	kubectl.Run(list(settings("a: one, b: two", "finalizers: [example.io/mine]"), scalable), "apply", "-f", "-")
	kubectl.Run("", "wait", "--for=condition=Established", "crd/widgets.example.io")

	// kubectl checks the items of a List itself, against /openapi/v2.
	refusal, _ := kubectl.Try(list(`{apiVersion: example.io/v1, kind: Widget, metadata: {name: a}, spec: {replica: 1}}`),
		"apply", "-f", "-")
	kit.Contains(t, refusal, `ValidationError(Widget.spec): unknown field "replica"`)

	// A strategic merge keeps what another client has added to a list.
	ws.Patch(url, `{metadata: {finalizers: [example.io/mine, example.io/theirs]}}`).OK()
	next := list(settings("a: changed", "finalizers: [example.io/new]"))
	difference, err := kubectl.Try(next, "diff", "-f", "-")
	if exit := new(exec.ExitError); !errors.As(err, &exit) || exit.ExitCode() != 1 {
		t.Fatalf("want exit code 1 for a difference, got %v", err)
	}
	kit.Contains(t, difference, "-  a: one", "-  b: two", "+  a: changed")
	if output := kubectl.Run(next, "apply", "-f", "-"); output != "configmap/settings configured\n" {
		t.Errorf("kubectl apply printed %q", output)
	}
	ws.Get(url).Has(".data", `{"a":"changed"}`).Has(".metadata.finalizers[*]", "example.io/new example.io/theirs")
	kubectl.Run(next, "diff", "-f", "-")

	kubectl.Env = append(kubectl.Env, "KUBE_EDITOR=sed -i s/changed/edited/")
	kubectl.Run("", "edit", "configmap", "settings")
	ws.Patch(url, `{metadata: {finalizers: null}}`).Has(".data.a", "edited")
}

func TestKubectlDescribesAndScales(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kubectl := ws.command(t, "kubectl")
	ws.Create(scalable).OK()
	widget := widgets.create(ws.Client, "a")
	ws.Patch(widget.path(), `{spec: {replicas: 1}}`).OK()
	ws.Post(groupEvents,
		`{metadata: {name: a.1}, eventTime: "2020-01-01T00:00:00.000000Z", reportingController: tester, reportingInstance: one,
		action: Polish, reason: Polished, type: Normal, note: It shines., regarding: {apiVersion: example.io/v1, kind: Widget,
    namespace: default, name: a, uid: `+widget.uid+`}}`).OK()

	kit.Contains(t, kubectl.Run("", "describe", "widget", "a"), "Replicas:  1", "Polished", "It shines.")
	kit.Contains(t, kubectl.Run("", "events", "--for", "widget/a"), "Widget/a", "It shines.")
	kit.Contains(t, kubectl.Run("", "get", "events"), "LAST SEEN", "widget/a")
	kit.Contains(t, kubectl.Run("", "describe", "namespace", "default"), "Active")
	kit.Contains(t, kubectl.Run("", "describe", "configmap", "kube-root-ca.crt"), "BEGIN CERTIFICATE")

	kubectl.Run("", "scale", "widget/a", "--replicas=2")
	kubectl.Run("", "scale", "widget/a", "--current-replicas=2", "--replicas=3")
	kubectl.Run("", "wait", "widget/a", "--for=jsonpath={.spec.replicas}=3")

	for field, text := range map[string]string{
		"widgets.spec.replicas": "How many there should be.", "leases.spec": "holderIdentity", "events.involvedObject": "fieldPath",
		"csr.spec.usages": "client auth", "crd.spec.versions": "additionalPrinterColumns",
	} {
		kit.Contains(t, kubectl.Run("", "explain", field), text)
	}
}

func TestKubectlApprovesACertificate(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kubectl := ws.command(t, "kubectl")
	ws.Create(`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: ada},
		spec: {signerName: example.io/staff, usages: [client auth], request: ` + newConstants(t)["$csr"] + `}}`).OK()
	kubectl.Run("", "certificate", "approve", "ada")
	kit.Contains(t, kubectl.Run("", "get", "csr"), "example.io/staff", "kcp-admin", "Approved")
}

package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// TestTourWithKubectl shares an API with nothing but stock kubectl, on a server that is killed on the way.
func TestTourWithKubectl(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	kubectl := kit.NewCommand(t, "kubectl", server.Kubeconfig)
	in := func(workspace string, args ...string) []string {
		return append([]string{"--server", server.Admin.In(workspace).Config.Host}, args...)
	}
	example := func(name string) string { return filepath.Join(kit.Root(), "examples", "gadgets", name) }
	squeezed := func(text string) string { return regexp.MustCompile(` +`).ReplaceAllString(text, " ") }

	kubectl.Run("", "apply", "-f", example("workspaces.yaml"))
	kit.Contains(t, squeezed(kubectl.Run("", "get", "ws")), "factory organization Ready https://", "/clusters/root:shop")
	kubectl.Run("", in("root:factory", "apply", "-f", example("schema.yaml"), "-f", example("export.yaml"))...)
	kubectl.Run("", in("root:shop", "apply", "-f", example("binding.yaml"))...)
	kubectl.Run("", in("root:shop", "apply", "-f", example("gadget.yaml"))...)
	kit.Contains(t, squeezed(kubectl.Run("", in("root:shop", "get", "gd")...)), "NAME COLOUR BUTTONS", "doorbell green 1")
	kit.Contains(t, kubectl.Run("", in("root:shop", "explain", "gadgets.spec.colour")...), "The colour of the casing.")
	kit.Contains(t, kubectl.Run("", in("root:shop", "explain", "configmaps.data")...), "map[string]string")
	kit.Contains(t, kubectl.Run("", "explain", "workspaces.spec.URL"), "reaches the workspace")
	refusal, _ := kubectl.Try("", in("root:shop", "patch", "gd", "doorbell", "--type=merge", "-p", `{"spec":{"buttons":13}}`)...)
	kit.Contains(t, refusal, "at most 12 buttons")
	kubectl.Run(strings.Replace(kit.Example(t, "gadgets/gadget.yaml"), "buttons: 1", "colour: red", 1),
		in("root:shop", "apply", "--server-side", "--force-conflicts", "-f", "-")...)
	kubectl.Run("", in("root:shop", "wait", "gd/doorbell", "--for=jsonpath={.spec.colour}=red")...)
	kubectl.Run("", in("root:shop", "create", "secret", "generic", "pin", "--from-literal=pin=1234")...)

	server.Kill()
	server.Restart()
	kit.Contains(t, squeezed(kubectl.Run("", in("root:shop", "get", "gadgets,secrets")...)), "doorbell red", "secret/pin Opaque 1")
	kit.Contains(t, kubectl.Run("", "get", "ws", "shop"), server.Admin.In("root:shop").Config.Host)

	kubectl.Run("", "delete", "ws", "shop")
	kubectl.Run("", "apply", "-f", example("workspaces.yaml"))
	kit.Contains(t, kubectl.Run("", in("root:shop", "get", "secrets")...), "No resources found")
	if served := kubectl.Run("", in("root:shop", "api-resources")...); strings.Contains(served, "gadgets") {
		t.Errorf("the new workspace has its predecessor's API:\n%s", served)
	}
}

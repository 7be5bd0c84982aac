package main

import (
	"context"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestProjectsArePopulated(t *testing.T) {
	server := coppicetest.Start(t)
	platform := server.Workspace(t)
	admin := kit.NewClient(t, platform.Config())
	for manifest := range strings.SplitSeq(kit.Example(t, "initializer/type.yaml"), "\n---\n") {
		admin.Create(manifest).OK()
	}
	admin.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: controller},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: project-initializer},
      subjects: [{kind: User, name: controller}]}`).OK()
	admin.Create(kit.Workspace("before", "type: {name: project}")).Has(".status.phase", "Initializing")

	ctx, stop := context.WithCancel(t.Context())
	config, ended := server.UserConfig(t, platform.Path, "controller"), make(chan error)
	go func() { ended <- run(ctx, config, "project") }()
	for _, name := range []string{"before", "after"} {
		if name == "after" {
			admin.Create(kit.Workspace(name, "type: {name: project}")).OK()
		}
		admin.Await(kit.Workspaces+"/"+name, ".status.phase", "Ready")
		path := platform.Path + ":" + name
		admin.In(path).Get("/api/v1/namespaces/apps/configmaps/settings").Has(".data.workspace", path)
	}
	stop()
	kit.Must(t, <-ended)
}

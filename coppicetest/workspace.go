package coppicetest

import (
	"context"
	"path/filepath"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

// Workspace is one test's own Kubernetes API.
type Workspace struct {
	// Path and ID both reach it.
	Path, ID string

	server *Server
}

// Workspace creates a workspace of the type root:universal in the root, and deletes it when the test ends.
func (s *Server) Workspace(t testing.TB) *Workspace {
	t.Helper()
	return s.createIn(t, "root")
}

// Child creates a workspace inside this one, and deletes it when the test ends.
func (w *Workspace) Child(t testing.TB) *Workspace {
	t.Helper()
	return w.server.createIn(t, w.Path)
}

// Config returns kcp-admin's access to the workspace.
func (w *Workspace) Config() *rest.Config { return w.server.Config(w.Path) }

func (s *Server) createIn(t testing.TB, parent string) *Workspace {
	t.Helper()
	client, err := dynamic.NewForConfig(s.Config(parent))
	if err != nil {
		t.Fatalf("cannot make a client: %v", err)
	}
	workspaces := client.Resource(tenancy.SchemeGroupVersion.WithResource("workspaces"))
	created, err := workspaces.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": tenancy.SchemeGroupVersion.String(), "kind": "Workspace",
		"metadata": map[string]any{"generateName": "test-"},
		"spec":     map[string]any{"type": map[string]any{"name": "universal", "path": "root"}},
	}}, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("cannot create a workspace in %s: %v", parent, err)
	}
	t.Cleanup(func() {
		// The test may have deleted the workspace, or its parent, itself.
		err := workspaces.Delete(context.Background(), created.GetName(), metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			t.Errorf("cannot delete the workspace %s: %v", created.GetName(), err)
		}
	})
	id, _, err := unstructured.NestedString(created.Object, "spec", "cluster")
	if err != nil || id == "" {
		t.Fatalf("the new workspace was not scheduled: %v", created.Object["status"])
	}
	return &Workspace{Path: parent + ":" + created.GetName(), ID: id, server: s}
}

// Kubeconfig writes a config to a file that lasts as long as the test, for programs such as kubectl.
func Kubeconfig(t testing.TB, config *rest.Config) string {
	t.Helper()
	const name = "coppicetest"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			name: {Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData},
		},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
	if err != nil {
		t.Fatalf("cannot write a kubeconfig: %v", err)
	}
	return path
}

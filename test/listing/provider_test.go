package listing

import (
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// views are the provider's URLs for one consumer, and for all.
func (s served) views() (one, all space) {
	prefix := "/services/apiexport/" + s.author.id + "/" + export + "/clusters/"
	shard := kit.ShardOf(s.Client).Field(".spec.virtualWorkspaceURL")
	return space{Client: s.At(prefix + s.id)}, space{Client: s.AtURL(shard + prefix + "*")}
}

func TestColumnsInProvidersVirtualWorkspace(t *testing.T) {
	t.Parallel()
	s := bind(t, kit.Example(t, "columns/crd.yaml"))
	s.kubectl().Run(kit.Example(t, "columns/clusters.yaml"), "apply", "-f", "-")
	one, all := s.views()
	wantClassNamespaces(t, one.kubectl())
	wantClassNamespaces(t, all.kubectl(), "-A")

	// Across workspaces, a column can say whose object each row is.
	const clusters = "/apis/cluster.x-k8s.io/v1beta1/clusters?fieldSelector=metadata.name%3Dremote"
	s.annotate("clusters", expressions, `{"v1beta1": {"Phase": "self.metadata.annotations['kcp.io/cluster']"}}`).OK()
	all.tables().Get(clusters).Has(".rows[*].cells[3,4]", "otherns "+s.id)
	all.tables().Watch(clusters+"&watch=true").Next().Has(".rows[*].cells[3,4]", "otherns "+s.id)
}

func TestRowsAcrossWorkspacesSayWhoseTheyAre(t *testing.T) {
	t.Parallel()
	s := bind(t, kit.Example(t, "columns/crd.yaml"))
	s.kubectl().Run(kit.Example(t, "columns/clusters.yaml"), "apply", "-f", "-")
	one, all := s.views()
	path := s.Get(kit.LogicalCluster).Field(kit.Annotation("kcp.io/path"))
	if got := column(t, all.kubectl().Run("", "get", "clusters", "-A"), "WORKSPACE")["remote"]; got != path {
		t.Errorf("the workspace is %q, want %q", got, path)
	}
	const clusters, first = "/apis/cluster.x-k8s.io/v1beta1/clusters", ".columnDefinitions[0].name"
	one.tables().Get(clusters).Has(first, "Name")
	watch := all.tables().Watch(clusters + "?watch=true&includeObject=None")
	watch.Next().Has(first, "Workspace").Has(".rows[0].cells[0]", path)
	watch.Next().Has(".columnDefinitions[*].name", "").Has(".rows[0].cells[0]", path)
	all.tables().Get(kit.Bindings).Has(".rows[0].cells[0]", path)
}

func TestInternalResourcesInProvidersVirtualWorkspace(t *testing.T) {
	t.Parallel()
	s := bind(t, operatorCRDs(t)).withObjects()
	one, all := s.views()
	for _, view := range []space{one, all} {
		kubectl, coppice := view.kubectl(), view.coppice()
		wantWords(t, kubectl.Run("", "get", "all", "-A", "-o", "name"), publicObjects...)
		wantWords(t, kubectl.Run("", "get", "rep,fo,chunk", "-A", "-o", "name"), internalObjects...)
		wantWords(t, coppice.Run("", "get", "all", "-A", "-o", "name", withInternal), allObjects...)
		wantWords(t, kubectl.Run("", "api-resources", "--api-group=db.example.io", "-o", "name"), allTypes...)
		wantWords(t, coppice.Run("", "api-resources", "--api-group=db.example.io", "-o", "name"), publicTypes...)

		s.annotate("replicas", internal, nil).OK()
		wantWords(t, coppice.Run("", "get", "all", "-A", "-o", "name"), allObjects[:3]...)
		s.annotate("replicas", internal, "true").OK()
		wantWords(t, coppice.Run("", "get", "all", "-A", "-o", "name"), publicObjects...)
	}
}

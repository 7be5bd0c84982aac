package kinds

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// Mutating admission policies became v1 after 1.34.
const (
	stableVersion = "admissionregistration.k8s.io/v1"
	betaVersion   = "admissionregistration.k8s.io/v1beta1"
)

// TestDifferential sends the requests in testdata/cases to a workspace and to a
// real kube-apiserver. Their answers may differ only as testdata/differences.yaml says.
func TestDifferential(t *testing.T) {
	t.Parallel()
	kubernetes := kit.StartKubeAPIServer(t, "--feature-gates", "MutatingAdmissionPolicy=true", "--runtime-config", betaVersion+"=true")
	run := &comparison{
		differences: load[[]*difference](t, "testdata/differences.yaml"), seen: sets.New[string](), reached: sets.New[string](),
	}
	common, constants := load[[]step](t, "testdata/common.yaml"), newConstants(t)
	files, err := filepath.Glob("testdata/cases/*.yaml")
	kit.Must(t, err)

	var (
		running   sync.WaitGroup
		samples   []script
		unchanged sets.Set[string]
	)
	for _, file := range files {
		samples = append(samples, load[script](t, file))
	}
	ran := sets.New[string]()
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				run.record(func() { ran.Insert(name) })
				script := load[script](t, file)
				ours := newSide(t, coppicetest.Shared(t).MasterConfig(newSpace(t).Path), name, &script, constants)
				theirs := newSide(t, kubernetes, name, &script, constants)
				theirs.beta = script.Beta
				for _, step := range script.steps(common) {
					run.step(t, name, step, ours, theirs)
				}
			})
		})
	}
	running.Wait()
	t.Run("unchanged-applies", func(t *testing.T) { unchanged = unchangedApplies(t, kubernetes, samples, constants) })
	if len(ran) < len(files) {
		return // -run chose some
	}

	builtIn := run.discovery(t, newSpace(t).Client.Config, kubernetes)
	if missed := builtIn.Difference(run.reached); len(missed) > 0 {
		t.Errorf("no case reaches %q", sets.List(missed))
	}
	for name := range builtIn {
		if unchanged != nil && !unchanged.Has(name) && !strings.Contains(name, "/") && !strings.HasSuffix(name, "reviews") {
			t.Errorf("no manifest of %s is applied twice", name)
		}
	}
	manual, err := os.ReadFile(filepath.Join(kit.Root(), "docs", "reference", "kubernetes-differences.md"))
	kit.Must(t, err)
	for _, d := range run.differences {
		if !run.seen.Has(d.Name) {
			t.Errorf("the difference %s no longer shows: remove it", d.Name)
		}
		if d.Reason == "" || !strings.Contains(string(manual), "`"+d.Name+"`") {
			t.Errorf("the difference %s needs a reason, and a row in docs/reference/kubernetes-differences.md", d.Name)
		}
	}
	t.Logf("compared the answers to %d requests, for %d built-in resources and subresources", run.requests, len(builtIn))
}

func load[T any](t *testing.T, file string) (value T) {
	t.Helper()
	text, err := os.ReadFile(file)
	kit.Must(t, err)
	if err := yaml.UnmarshalStrict(text, &value); err != nil {
		t.Fatalf("%s: %v", file, err)
	}
	return value
}

// difference is an intended one. Several may share a name.
type difference struct {
	Name, Reason string
	// Request matches "<case>: <method> <path> <accept> <note>", and Fields the parts of an answer that may differ.
	Request, Fields string
}

// comparison is what all cases share.
type comparison struct {
	mu          sync.Mutex
	differences []*difference
	// seen has the names of differences, and reached the resources that have answered with success.
	seen, reached sets.Set[string]
	requests      int
}

func (c *comparison) record(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *comparison) step(t *testing.T, name string, s step, ours, theirs *side) {
	t.Helper()
	label := strings.TrimSpace(name + ": " + s.Do + " " + s.Accept + " " + s.Note)
	compare := func() error { return c.compare(label, ours.send(s), theirs.send(s)) }
	if s.Await {
		kit.Eventually(t, compare)
	} else if err := compare(); err != nil {
		t.Errorf("%v\n  the body was %.300s", err, ours.body(s))
	}
	// Two servers also agree on a case that has a typing mistake.
	if s.Code != 0 && theirs.code != s.Code {
		t.Errorf("%s: the case expects %d from Kubernetes, which answered %d", label, s.Code, theirs.code)
	}
	info, err := requestInfos.NewRequestInfo(ours.request(s))
	kit.Must(t, err)
	c.record(func() {
		c.requests++
		if ours.code/100 == 2 {
			c.reached.Insert(info.APIGroup + " " + strings.TrimSuffix(info.Resource+"/"+info.Subresource, "/"))
		}
	})
}

var requestInfos = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (c *comparison) compare(label string, ours, theirs answer) error {
	var report []string
	for _, field := range sets.List(sets.KeySet(ours).Union(sets.KeySet(theirs))) {
		if ours[field] != theirs[field] && !c.intended(label, field) {
			report = append(report, fmt.Sprintf("  %s\n    Coppice:    %.400s\n    Kubernetes: %.400s", field, ours[field], theirs[field]))
		}
	}
	if len(report) == 0 {
		return nil
	}
	const most = 8
	return fmt.Errorf("%s: %d fields differ\n%s", label, len(report), strings.Join(report[:min(len(report), most)], "\n"))
}

func (c *comparison) intended(label, field string) (intended bool) {
	for _, d := range c.differences {
		if regexp.MustCompile(d.Request).MatchString(label) && regexp.MustCompile(d.Fields).MatchString(field) {
			c.record(func() { c.seen.Insert(d.Name) })
			intended = true
		}
	}
	return intended
}

// discovery compares both forms of it, for the resources that a workspace has from Kubernetes, and returns those.
func (c *comparison) discovery(t *testing.T, workspace, kubernetes *rest.Config) sets.Set[string] {
	t.Helper()
	builtIn := sets.New[string]()
	for _, legacy := range []bool{true, false} {
		ours, theirs := discover(t, workspace, legacy), discover(t, kubernetes, legacy)
		for name := range sets.KeySet(ours).Union(sets.KeySet(theirs)) {
			parent, _, _ := strings.Cut(name, "/")
			if _, served := ours[parent]; served && !strings.Contains(name, ".kcp.io ") {
				builtIn.Insert(name)
				if err := c.compare("discovery: "+name, flatten(t, ours[name]), flatten(t, theirs[name])); err != nil {
					t.Error(err)
				}
			}
		}
	}
	return builtIn
}

// discover returns the resources of version v1 or betaVersion, by "<group> <name>".
func discover(t *testing.T, config *rest.Config, legacy bool) map[string]metav1.APIResource {
	t.Helper()
	client := discovery.NewDiscoveryClientForConfigOrDie(config)
	client.UseLegacyDiscovery = legacy
	_, lists, err := client.ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // a case's CRD may be on its way out
		t.Fatal(err)
	}
	found := map[string]metav1.APIResource{}
	for _, list := range lists {
		groupVersion, err := schema.ParseGroupVersion(list.GroupVersion)
		kit.Must(t, err)
		for _, resource := range list.APIResources {
			if groupVersion.Version == "v1" || list.GroupVersion == betaVersion {
				found[groupVersion.Group+" "+resource.Name] = resource
			}
		}
	}
	return found
}

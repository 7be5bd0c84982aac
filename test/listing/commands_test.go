package listing

import (
	"bufio"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/kubectl/pkg/cmd/apiresources"
	"k8s.io/kubectl/pkg/cmd/get"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli/listing"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const withInternal = "--internal-resources=true"

func TestGet(t *testing.T) {
	eachWay(t, operatorCRDs(t), func(t *testing.T, s served) {
		coppice := s.withObjects().coppice()
		for args, want := range map[string][]string{
			"all": publicObjects, "all " + withInternal: allObjects, "storage,all orders " + withInternal: allObjects,
			"all --internal-resources=false": publicObjects, "rep,fo,chunk": internalObjects, "replica/orders": internalObjects[:1],
		} {
			wantWords(t, coppice.Run("", strings.Fields("get -o name "+args)...), want...)
		}
		tables := strings.Split(coppice.Run("", "get", "all", withInternal), "\n\n")
		if len(tables) != len(allObjects) {
			t.Fatalf("got %q", tables)
		}
		for _, table := range tables {
			name := strings.Fields(strings.Split(table, "\n")[1])[0]
			if marked := strings.Contains(table, "INTERNAL") &&
				column(t, table, "INTERNAL")[name] == "true"; marked != slices.Contains(internalObjects, name) {
				t.Errorf("wrongly marked:\n%s", table)
			}
		}
	})
}

func TestGetOfAnEmptyCategory(t *testing.T) {
	t.Parallel()
	s := install(t, operatorCRDs(t)).withObjects()
	s.annotate("databases", internal, "true").OK()
	s.annotate("backups", internal, "true").OK()
	hidden, bare := s.coppice(), newSpace(t).coppice()
	for _, flags := range []string{
		"", "-A", "-o json", "-o yaml", "-o name", "-o jsonpath={.items}", "--ignore-not-found", "-o custom-columns=A:.a",
	} {
		want := bare.Run("", strings.Fields("get secrets "+flags)...)
		for args, coppice := range map[string]*kit.Command{"all": bare, "all,secrets " + withInternal: bare, "storage,all": hidden} {
			if got := coppice.Run("", strings.Fields("get "+args+" "+flags)...); got != want {
				t.Errorf("get %s %s printed %q, want %q", args, flags, got, want)
			}
		}
	}
	kit.Contains(t, bare.Run("", "get", "all"), "No resources found in default namespace.")
	wantWords(t, hidden.Run("", "get", "all", withInternal, "-o", "name"), allObjects...)
	for args, want := range map[string]string{
		"all -w": "nothing to watch", "all orders": `"orders" not found`, "al": `doesn't have a resource type "al"`,
	} {
		output, err := bare.Try("", strings.Fields("get "+args)...)
		if err == nil || !strings.Contains(output, want) {
			t.Errorf("get %s: want a failure with %q, got %v: %s", args, want, err, output)
		}
	}
}

func TestAPIResources(t *testing.T) {
	t.Parallel()
	// A resource may have a category of that name, and still be public.
	s := install(t, operatorCRDs(t)+"---\n"+strings.Replace(thingCRD(""), "plural: things",
		"plural: things, categories: [other, internal]", 1))
	coppice := s.coppice()
	for args, want := range map[string][]string{
		"--api-group=db.example.io": publicTypes, "--api-group=db.example.io " + withInternal: allTypes,
		"--categories=all": publicTypes, "--categories=all,storage " + withInternal: allTypes,
		"--categories=all-internal": internalTypes, "--api-group=example.io": {"things.example.io"},
	} {
		wantWords(t, coppice.Run("", strings.Fields("api-resources -o name "+args)...), want...)
	}
	want := map[string]string{"databases": "false", "backups": "false", "replicas": "true", "failovers": "true", "backupchunks": "true"}
	for _, format := range []string{"", "wide"} {
		table := coppice.Run("", "api-resources", "--api-group=db.example.io", withInternal, "--output="+format)
		if !maps.Equal(column(t, table, "INTERNAL"), want) {
			t.Errorf("want %v in:\n%s", want, table)
		}
	}
	wantWords(t, coppice.Run("", "api-resources", "--categories=other", withInternal, "--no-headers"),
		"things", "example.io/v1", "true", "Thing", "false")
	if output := coppice.Run("", "api-resources", "-o", "json"); strings.Contains(output, `"replicas"`) ||
		!strings.Contains(output, `"databases"`) {
		t.Errorf("want only public resources in %s", output)
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	coppice := install(t, operatorCRDs(t)).withObjects().coppice()
	for args, want := range map[string][]string{
		"backup":                 {"backups.db.example.io"},
		withInternal + " backup": {"backups.db.example.io", "backupchunks.db.example.io"},
		"secrets,backup":         {"secrets,backups.db.example.io"},
		"db/orders backup":       {"backups.db.example.io/"},
		"replicas or":            {"orders"},
		"replicas/or":            {"replicas/orders"},
	} {
		offers, _, _ := strings.Cut(coppice.Run("", strings.Fields("__complete get "+args)...), ":")
		wantWords(t, offers, want...)
	}
}

func TestOutputIsKubectls(t *testing.T) {
	t.Parallel()
	s := install(t, thingCRD("{name: Twice, type: integer, expression: self.spec.size * 2}"))
	s.Create(thing("a", "size: 2")).OK()
	s.Create(thing("b", "size: 1")).OK()
	coppice, kubectl := s.coppice(), s.kubectl()
	for _, args := range []string{
		"get things -A --show-labels --show-kind", "get things --sort-by=.spec.size --no-headers",
		"get things -l a=b", "get thing a -o yaml",
		"get things --field-selector=metadata.name=b -o go-template={{.items}}", "get -f - -o name", "get --raw " + things + "/a",
		"get things -n kube-system", "get thing missing", "get nothing", "get things --as=nobody",
		"get things,configmaps --sort-by=.metadata.name",
		"api-resources -o wide --sort-by=kind", "api-resources --namespaced=false --verbs=watch --categories=kcp",
	} {
		stdin := string(kit.JSON(t, thing("a", "")))
		got, ourErr := coppice.Try(stdin, strings.Fields(args)...)
		want, theirErr := kubectl.Try(stdin, strings.Fields(args)...)
		if got != want || (ourErr == nil) != (theirErr == nil) {
			t.Errorf("%s printed, with %v:\n%s\nbut kubectl:\n%s", args, ourErr, got, want)
		}
	}
	kit.Contains(t, coppice.Run("", "get", "things", "-v=6"), things+"?limit=500")
}

func TestWatchIsMarkedAndEndsOnInterrupt(t *testing.T) {
	t.Parallel()
	s := install(t, operatorCRDs(t)).withObjects()
	command := kit.Coppice(t, "get", "replicas", "-w", "--output-watch-events", withInternal,
		"--kubeconfig", coppicetest.Kubeconfig(t, s.Config), "--cache-dir", t.TempDir(), "--request-timeout", kit.Patience.String())
	stdout, err := command.StdoutPipe()
	kit.Must(t, err)
	kit.Must(t, command.Start())
	lines := bufio.NewScanner(stdout)
	want := func(pattern string) {
		t.Helper()
		if !lines.Scan() || !regexp.MustCompile(pattern).MatchString(lines.Text()) {
			t.Fatalf("want %s, got %q", pattern, lines.Text())
		}
	}
	want(`^EVENT +NAME +AGE +INTERNAL$`)
	want(`^ADDED +orders +\w+ +true$`)
	for _, size := range []string{"1", "2"} {
		s.Patch(replicas+"/orders", "{size: "+size+"}").OK()
		want(`^MODIFIED +orders +\w+ +true$`)
	}
	kit.Must(t, command.Process.Signal(os.Interrupt))
	if err := command.Wait(); command.ProcessState.ExitCode() != 1 {
		t.Errorf("want kubectl's exit code 1, got %v", err)
	}
}

func TestCommandsHaveAllOfKubectlsFlags(t *testing.T) {
	streams := genericiooptions.IOStreams{}
	stock := map[string]*cobra.Command{
		"get": get.NewCmdGet("", nil, streams), "api-resources": apiresources.NewCmdAPIResources(nil, streams),
	}
	for _, command := range listing.Commands() {
		stock[command.Name()].Flags().VisitAll(func(want *pflag.Flag) {
			got := command.Flags().Lookup(want.Name)
			if got == nil || got.Shorthand != want.Shorthand || got.DefValue != want.DefValue || got.Value.Type() != want.Value.Type() {
				t.Errorf("%s has %+v for %+v", command.Name(), got, want)
			}
		})
	}
}

func TestKubectlCostsAStartLittle(t *testing.T) {
	t.Parallel()
	command := kit.Coppice(t, "--help")
	command.Env = append(command.Env, "GODEBUG=inittrace=1")
	trace, err := command.CombinedOutput()
	kit.Must(t, err)
	allocated := 0
	for _, match := range regexp.MustCompile(`init k8s.io/kubectl/.* (\d+) bytes`).FindAllSubmatch(trace, -1) {
		bytes, err := strconv.Atoi(string(match[1]))
		kit.Must(t, err)
		allocated += bytes
	}
	if allocated == 0 || allocated > 2<<20 {
		t.Errorf("kubectl's packages allocate %d bytes as they are initialized", allocated)
	}
}

package listing

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/kubectl/pkg/cmd/get"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
	"k8s.io/kubectl/pkg/util/completion"
)

type getter struct {
	*get.GetOptions
	factory      cmdutil.Factory
	withInternal bool
}

func newGet() *cobra.Command {
	g := &getter{GetOptions: get.NewGetOptions("coppice", genericiooptions.IOStreams{})}
	command := &cobra.Command{
		Use:   "get (TYPE[.VERSION][.GROUP] [NAME | -l label] | TYPE[.VERSION][.GROUP]/NAME ...)",
		Short: "List objects as kubectl get does, with or without internal resources",
		Example: `  # List the objects of the category "all"
  coppice get all

  # Include those of internal resources
  coppice get all --internal-resources=true

  # Show one object as YAML
  coppice get configmap kube-root-ca.crt -o yaml`,
		RunE:              asKubectl(g.run),
		ValidArgsFunction: g.complete,
	}
	command.Flags().BoolVar(&g.withInternal, internalFlag, false,
		"If true, categories and completion include internal resources, and their tables are marked.")
	g.factory = connect(command)
	g.PrintFlags.AddFlags(command)
	cmdutil.AddChunkSizeFlag(command, &g.ChunkSize)
	borrowFlags(command.Flags(), get.NewCmdGet(g.CmdParent, g.factory, g.IOStreams).Flags(), map[string]any{
		"all-namespaces": &g.AllNamespaces, "selector": &g.LabelSelector, "field-selector": &g.FieldSelector,
		"filename": &g.Filenames, "kustomize": &g.Kustomize, "recursive": &g.Recursive,
		"watch": &g.Watch, "watch-only": &g.WatchOnly, "output-watch-events": &g.OutputWatchEvents,
		"ignore-not-found": &g.IgnoreNotFound, "raw": &g.Raw, "server-print": &g.ServerPrint, "subresource": &g.Subresource,
	})
	return command
}

func (g *getter) run(command *cobra.Command, args []string) error {
	g.IOStreams = streamsOf(command)
	if err := g.Complete(g.factory, command, args); err != nil {
		return err
	}
	if err := g.Validate(); err != nil {
		return err
	}
	if g.Raw != "" {
		return g.Run(g.factory, args)
	}
	var types []string // none for files, or for TYPE/NAME
	if len(args) > 0 && !strings.Contains(args[0], "/") {
		types = strings.Split(args[0], ",")
	}
	found, err := discover(g.factory, g.withInternal)
	if err == nil && !g.withInternal && slices.ContainsFunc(types, found.mayBeCategory) {
		found, err = discover(g.factory, true)
	}
	if err != nil {
		return err
	}
	if g.withInternal && g.IsHumanReadablePrinter {
		g.markInternal(found)
	}
	if types == nil {
		return g.Run(g.factory, args)
	}
	types = found.expand(types, g.withInternal)
	if len(types) == 0 {
		return g.printNothing(args)
	}
	// Before a name, kubectl takes one category but not two.
	resources := g.factory.NewBuilder().ReplaceAliases(strings.Join(types, ","))
	return g.Run(g.factory, append([]string{resources}, args[1:]...))
}

// printNothing answers for categories without members as kubectl does for a resource without objects.
func (g *getter) printNothing(args []string) error {
	printer, err := g.ToPrinter(nil, nil, false, false)
	switch {
	case err != nil:
		return err
	case g.Watch || g.WatchOnly:
		return fmt.Errorf("there is nothing to watch: no resource type is in the category %q", args[0])
	case g.IgnoreNotFound:
		return nil
	case len(args) > 1:
		return fmt.Errorf("%q not found: no resource type is in the category %q", args[1], args[0])
	case !g.IsHumanReadablePrinter:
		return printer(&unstructured.UnstructuredList{Object: map[string]any{
			"apiVersion": "v1", "kind": "List", "metadata": map[string]any{"resourceVersion": ""},
		}}, g.Out)
	case g.AllNamespaces:
		_, err = fmt.Fprintln(g.ErrOut, "No resources found")
	default:
		_, err = fmt.Fprintf(g.ErrOut, "No resources found in %s namespace.\n", g.Namespace)
	}
	return err
}

// markInternal gives the tables of internal resources one more column.
func (g *getter) markInternal(found *inventory) {
	toPrinter := g.ToPrinter
	g.ToPrinter = func(mapping *meta.RESTMapping, output *bool, withNamespace, withKind bool) (printers.ResourcePrinterFunc, error) {
		printer, err := toPrinter(mapping, output, withNamespace, withKind)
		if err != nil || mapping == nil || !found.internal.Has(mapping.Resource.GroupResource()) {
			return printer, err
		}
		return func(obj runtime.Object, out io.Writer) error {
			markTable(obj)
			return printer(obj, out)
		}, nil
	}
}

func markTable(obj runtime.Object) {
	if event, ok := obj.(*metav1.WatchEvent); ok {
		obj = event.Object.Object
	}
	table, ok := obj.(*unstructured.Unstructured)
	if !ok || table.GroupVersionKind() != metav1.SchemeGroupVersion.WithKind("Table") {
		return // --server-print=false
	}
	// Only the first event of a watch has headers.
	if headers, _ := table.Object["columnDefinitions"].([]any); len(headers) > 0 {
		table.Object["columnDefinitions"] = append(headers, map[string]any{"name": internalHeader, "type": "boolean"})
	}
	rows, _ := table.Object["rows"].([]any)
	for _, row := range rows {
		if row, ok := row.(map[string]any); ok {
			cells, _ := row["cells"].([]any)
			row["cells"] = append(cells, true)
		}
	}
}

func (g *getter) complete(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	found, err := discover(g.factory, true)
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	offers, directive := completion.ResourceTypeAndNameCompletionFunc(g.factory)(command, args, typed)
	if offersNames := len(args) > 0 && !strings.Contains(args[0], "/"); offersNames || g.withInternal {
		return offers, directive
	}
	// A type is offered as "steps.example.io", "secrets,steps.example.io" or "steps.example.io/".
	return slices.DeleteFunc(offers, func(offer string) bool {
		last := offer[strings.LastIndex(offer, ",")+1:]
		return found.internal.Has(schema.ParseGroupResource(strings.TrimSuffix(last, "/")))
	}), directive
}

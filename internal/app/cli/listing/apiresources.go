package listing

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/kubectl/pkg/cmd/apiresources"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/coppice-dev/coppice/internal/resources/descriptor"
)

type resourceLister struct {
	*apiresources.APIResourceOptions
	factory      cmdutil.Factory
	withInternal bool
	// categories is kept from kubectl, which would not find the internal members of a category.
	categories []string
}

func newAPIResources() *cobra.Command {
	l := &resourceLister{APIResourceOptions: apiresources.NewAPIResourceOptions(genericiooptions.IOStreams{})}
	command := &cobra.Command{
		Use:   "api-resources",
		Short: "List the workspace's resource types as kubectl api-resources does, with or without internal ones",
		Example: `  # List the resource types that are meant for users
  coppice api-resources

  # List all of one group, with a column that marks the internal ones
  coppice api-resources --api-group=example.io --internal-resources=true`,
		RunE:              asKubectl(l.run),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	command.Flags().BoolVar(&l.withInternal, internalFlag, false, "If true, internal resources are listed too, and marked.")
	l.factory = connect(command)
	l.PrintFlags.AddFlags(command)
	borrowFlags(command.Flags(), apiresources.NewCmdAPIResources(l.factory, l.IOStreams).Flags(), map[string]any{
		"api-group": &l.APIGroup, "namespaced": &l.Namespaced, "verbs": &l.Verbs, "categories": &l.categories,
		"sort-by": &l.SortBy, "cached": &l.Cached,
	})
	return command
}

func (l *resourceLister) run(command *cobra.Command, args []string) error {
	l.IOStreams = streamsOf(command)
	if err := l.Complete(l.factory, command, args); err != nil {
		return err
	}
	if err := l.Validate(); err != nil {
		return err
	}
	printer := l.PrintObj
	l.PrintObj = func(obj runtime.Object, out io.Writer) error {
		list := obj.(*metav1.APIResourceList)
		list.APIResources = slices.DeleteFunc(list.APIResources, l.omits)
		if format := *l.PrintFlags.OutputFormat; l.withInternal && (format == "" || format == "wide") {
			return l.printMarked(printer, list, out)
		}
		return printer(list, out)
	}
	return l.RunAPIResources()
}

// omits keeps an internal resource without the flag if --categories asks for it, as "internal" does.
func (l *resourceLister) omits(resource metav1.APIResource) bool {
	declared, internal := descriptor.DeclaredCategories(resource.Categories)
	categories := sets.New(resource.Categories...)
	if l.withInternal {
		categories.Insert(declared...)
	} else if internal && len(l.categories) == 0 {
		return true
	}
	return !categories.HasAll(l.categories...)
}

// printMarked adds a column to kubectl's lines, whose tabs out has yet to align.
func (l *resourceLister) printMarked(printer printers.ResourcePrinterFunc, list *metav1.APIResourceList, out io.Writer) error {
	var text strings.Builder
	if err := printer(list, &text); err != nil {
		return err
	}
	lines := slices.Collect(strings.Lines(text.String()))
	headers := len(lines) - len(list.APIResources)
	for i, line := range lines {
		var mark any = internalHeader
		if i >= headers {
			_, mark = descriptor.DeclaredCategories(list.APIResources[i-headers].Categories)
		}
		if _, err := fmt.Fprintf(out, "%s\t%v\n", strings.TrimSuffix(line, "\n"), mark); err != nil {
			return err
		}
	}
	return nil
}

package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
)

const wideFormat = "wide"

// output is kubectl's -o. Without it a command prints text for people.
type output struct {
	flags   *genericclioptions.PrintFlags
	command *cobra.Command
	printer printers.ResourcePrinter // nil for text
}

// addOutput adds the flag, and has it checked before the command does anything. The command itself prints its extra formats.
func addOutput(command *cobra.Command, standard string, extra ...string) *output {
	o := &output{flags: genericclioptions.NewPrintFlags("").WithDefaultOutput(standard), command: command}
	o.flags.AddFlags(command)
	formats := slices.Concat(extra, o.flags.AllowedFormats())
	command.Flag("output").Usage = "Print as " + strings.Join(append(extra, "json", "yaml", "name", "jsonpath=..."), ", ") +
		" or go-template=..."
	for _, name := range []string{"allow-missing-template-keys", "show-managed-fields", "template"} {
		command.Flag(name).Hidden = true
	}
	completeFlag(command, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	command.PreRunE = func(*cobra.Command, []string) (err error) {
		if format := o.format(); format == "" && !command.Flag("template").Changed || slices.Contains(extra, format) {
			return nil
		}
		o.printer, err = o.flags.ToPrinter()
		return err
	}
	return o
}

func (o *output) format() string { return *o.flags.OutputFormat }

// print writes one object in the format of -o, or else the text, which is for Printf.
func (o *output) print(object runtime.Object, text string, args ...any) error {
	if o.printer == nil {
		return result(o.command, text, args...)
	}
	return o.printer.PrintObj(object, o.command.OutOrStdout())
}

// printList writes a List in the format of -o, or else has table write its rows.
func (o *output) printList(objects []runtime.Object, table func(row func(cells ...string))) error {
	if o.printer == nil {
		return printTable(o.command.OutOrStdout(), table)
	}
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List", "metadata": map[string]any{}}}
	for _, object := range objects {
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		list.Items = append(list.Items, unstructured.Unstructured{Object: content})
	}
	return o.printer.PrintObj(list, o.command.OutOrStdout())
}

// printTable aligns the rows as kubectl does. Any heading is the first row.
func printTable(out io.Writer, rows func(row func(cells ...string))) error {
	table := &metav1.Table{}
	rows(func(cells ...string) {
		row := metav1.TableRow{}
		for _, cell := range cells {
			row.Cells = append(row.Cells, strings.ReplaceAll(cell, "\t", " "))
		}
		table.Rows = append(table.Rows, row)
		table.ColumnDefinitions = make([]metav1.TableColumnDefinition, max(len(cells), len(table.ColumnDefinitions)))
	})
	return printers.NewTablePrinter(printers.PrintOptions{NoHeaders: true}).PrintObj(table, out)
}

// result writes a line of a command's result.
func result(command *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(command.OutOrStdout(), format+"\n", args...)
	return err
}

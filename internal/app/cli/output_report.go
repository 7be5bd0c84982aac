package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/base/report"
)

// reportOutput is -o for a result that is no Kubernetes object.
type reportOutput struct {
	command *cobra.Command
	format  string
}

func addReportOutput(command *cobra.Command) *reportOutput {
	o := &reportOutput{command: command}
	command.Flags().StringVarP(&o.format, "output", "o", "", "Print as json or yaml")
	completeFlag(command, "output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	command.PreRunE = func(*cobra.Command, []string) error {
		if !slices.Contains([]string{"", "json", "yaml"}, o.format) {
			return fmt.Errorf("there is no format %q here: use -o json or -o yaml", o.format)
		}
		return nil
	}
	return o
}

// print writes the value in the format of -o, or else the tables that have more than a heading, with an empty line between two.
func (o *reportOutput) print(value any, tables ...[][]string) error {
	if o.format != "" {
		text, err := json.MarshalIndent(value, "", "  ")
		if err == nil && o.format == "yaml" {
			text, err = yaml.JSONToYAML(text)
		}
		if err != nil {
			return err
		}
		return result(o.command, "%s", bytes.TrimSpace(text))
	}
	for i, table := range slices.DeleteFunc(tables, func(rows [][]string) bool { return len(rows) < 2 }) {
		if i > 0 {
			if err := result(o.command, ""); err != nil {
				return err
			}
		}
		err := printTable(o.command.OutOrStdout(), func(row func(...string)) {
			for _, cells := range table {
				row(cells...)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// oneLine keeps others' text from moving the cursor of a terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' }), " ")
}

func age(of time.Time) string { return duration.HumanDuration(max(time.Since(of), 0)) }

// incomplete returns an error if any shard's part of a report is missing.
func incomplete(outages []report.Outage) error {
	if len(outages) == 0 {
		return nil
	}
	var missing []string
	for _, outage := range outages {
		missing = append(missing, strings.TrimSuffix(outage.Shard+" ("+outage.Cause+")", " ()"))
	}
	return fmt.Errorf("the list is incomplete: these shards have not answered: %s", strings.Join(missing, ", "))
}

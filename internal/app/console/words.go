package console

import (
	"fmt"
	"html/template"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
)

// functions are those of the templates. None returns markup.
var functions = template.FuncMap{
	"file":  func(name string) string { return base + "/static/" + name + "?v=" + filesVersion() },
	"ws":    func(path any, below ...string) string { return workspaceURL(fmt.Sprint(path), below...) },
	"query": withQuery, "join": strings.Join, "bytes": report.Bytes, "number": number, "tone": tone, "sentence": sentence,
	"age":     func(of time.Time) string { return duration.HumanDuration(max(time.Since(of), 0)) },
	"left":    func(until time.Time) string { return duration.HumanDuration(max(time.Until(until), 0)) },
	"instant": func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"percent": func(whole, part int64) int64 { return whole/100*part + whole%100*part/100 },
}

// number groups the digits of a count.
func number(count int64) string {
	text := strconv.FormatInt(count, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// tone returns the class of a word that tells a state, or nothing for another word.
func tone(state any) string {
	switch fmt.Sprint(state) {
	case "Ready", "Bound", "Active", "Running", "Succeeded", "Accepted", "Up":
		return "good"
	case "Scheduling", "Initializing", "Binding", "Pending", "Terminating", "Deleting", "Inactive", report.Unanswered, "Warning":
		return "waiting"
	case "Unavailable", "Failed", "Error", "Unreachable", "Silent", "NotReady":
		return "bad"
	}
	return ""
}

// sentence gives an error's text a full stop, and a capital unless it starts with a name.
func sentence(text string) string {
	if first, _, _ := strings.Cut(text, " "); slices.Contains([]string{"the", "this", "it", "its", "a", "cannot", "you"}, first) {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return strings.TrimSuffix(text, ".") + "."
}

// command returns words as a line for a shell. Empty ones are left out.
func command(words ...string) string {
	words = slices.DeleteFunc(words, func(word string) bool { return word == "" })
	for i := range words {
		words[i] = client.ShellWord(words[i])
	}
	return strings.Join(words, " ")
}

// flag returns nothing for an empty value.
func flag(name, value string) string {
	if value == "" {
		return ""
	}
	return "--" + name + "=" + value
}

// target is a workspace as the command line takes it from anywhere.
func target(path logicalcluster.Path) string { return ":" + string(path) }

// coppice returns a command that acts on the visit's workspace.
func (v *visit) coppice(words ...string) string {
	return command(slices.Concat([]string{"coppice"}, words, []string{"-w", target(v.path)})...)
}

func (v *visit) kubectl(words ...string) string {
	return command(slices.Concat([]string{"coppice", "exec", target(v.path), "--", "kubectl"}, words)...)
}

// inWords joins a list as in "a, b and c".
func inWords(words []string) string {
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}

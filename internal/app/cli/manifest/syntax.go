package manifest

import (
	"fmt"
	"regexp"
	"strings"
)

var jsonComment = regexp.MustCompile(`\A[\s\[{]*/[/*]`)

// slips are the usual causes of a syntax error, which a parser's own words do not name.
var slips = []struct {
	line  *regexp.Regexp
	cause string
}{
	{regexp.MustCompile("^\\s*```"), "this is a Markdown fence: remove it"},
	{regexp.MustCompile(`^\s*\{\{|: \{\{`), "this is a template: render it first, as helm template does"},
	{regexp.MustCompile(`^\s*/[/*]`), "JSON has no comments, and those of YAML start with #: remove it"},
	{regexp.MustCompile(`^ *\t\s*[^\s"\[\]{}]`), "YAML cannot be indented with tabs: use spaces"},
	{regexp.MustCompile(`^\s*\x{a0}|[:-]\x{a0}`), "this has a no-break space: use an ordinary one"},
	{regexp.MustCompile(`^(<{7}|={7}|>{7})`), "this is a merge conflict: resolve it"},
}

// explainSyntax looks for a slip next to the line of a syntax error, since a parser may notice it a line early or late.
func explainSyntax(text []byte, err error) error {
	number := 1
	if _, missing := fmt.Sscanf(err.Error(), "line %d:", &number); missing != nil {
		if !strings.HasPrefix(err.Error(), "found ") && !strings.HasPrefix(err.Error(), "did not find ") &&
			!strings.Contains(err.Error(), "in this context") {
			return err // such as an unknown anchor, which it names
		}
		err = fmt.Errorf("line 1: %w", err) // the parser leaves that number out
	}
	lines := strings.Split(string(text), "\n")
	for _, n := range []int{number, number - 1, number + 1} {
		for _, slip := range slips {
			if n >= 1 && n <= len(lines) && slip.line.MatchString(lines[n-1]) {
				return fmt.Errorf("line %d: %s", n, slip.cause)
			}
		}
	}
	return err
}

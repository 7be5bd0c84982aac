package fileutil

import (
	"bytes"
	"fmt"
	"regexp"
)

var (
	// prose is where curly quotes do no harm: in a comment, in a message, and as an apostrophe.
	prose      = regexp.MustCompile(`(^|\s)#.*|^[\s-]*message:.*|\pL’\pL`)
	curlyQuote = regexp.MustCompile(`[“”„‟‘’‚‛«»]`)
)

// CheckQuotes names the first line of a YAML file that has a word processor's quotes, which YAML takes for part of the value.
func CheckQuotes(text []byte) error {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if quote := curlyQuote.Find(prose.ReplaceAll(line, nil)); quote != nil {
			return fmt.Errorf(`line %d: it has the curly quote %s, which would become part of the value: type " or ' instead`,
				number, quote)
		}
	}
	return nil
}

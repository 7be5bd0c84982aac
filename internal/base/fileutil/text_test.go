package fileutil

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTextReadsWhatEditorsSave(t *testing.T) {
	for name, test := range map[string]struct{ saved, want string }{
		"plain":               {"a\nb\n", "a\nb\n"},
		"empty":               {"", ""},
		"Windows line ends":   {"a\r\nb\r\n", "a\nb\n"},
		"old Mac line ends":   {"a\rb", "a\nb"},
		"a byte order mark":   {"\ufeffa", "a"},
		"joined files":        {"\ufeffa\r\n\ufeffb\n\ufeffc", "a\nb\nc"},
		"UTF-16, little end":  {"\xff\xfea\x00\r\x00\n\x00\xe9\x00", "a\né"},
		"UTF-16, big end":     {"\xfe\xff\x00a\x00\n", "a\n"},
		"Latin-1 is not read": {"\xe9", "\xe9"},
	} {
		got, err := Text([]byte(test.saved))
		if err != nil || string(got) != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

// lineOf returns the number of the line that an error names, or zero for nil.
func lineOf(t *testing.T, failure error) (line int) {
	t.Helper()
	if failure != nil {
		if _, err := fmt.Sscanf(failure.Error(), "line %d:", &line); err != nil {
			t.Fatalf("%q names no line: %v", failure, err)
		}
	}
	return line
}

func TestCheckTextNamesTheFirstBadLine(t *testing.T) {
	for text, want := range map[string]int{"": 0, "a\né\n": 0, "a\n\xe9\n\xe9": 2, "a\x00\n\x00": 1} {
		if got := lineOf(t, CheckText([]byte(text))); got != want {
			t.Errorf("%q is refused at line %d, want %d", text, got, want)
		}
	}
}

func TestCurlyQuotesAreRefusedOnlyInValues(t *testing.T) {
	for text, want := range map[string]int{
		`a: "b"`:                 0,
		"a: b\nc: “d”\ne: ‘f’":   2,
		"a: «b»":                 1,
		"# a “comment”":          0,
		"a: b # a “comment”":     0,
		"a: b#“no comment”":      1,
		"a: “b” # comment":       1,
		"  - message: say “why”": 0,
		"a: the user’s":          0,
		"a: ’b’":                 1,
	} {
		if got := lineOf(t, CheckQuotes([]byte(text))); got != want {
			t.Errorf("%q is refused at line %d, want %d", text, got, want)
		}
	}
}

// FuzzText checks that a text which is saved like any original is read back as it was.
func FuzzText(f *testing.F) {
	for _, original := range []string{"", "a\r\n", "\ufeffa\n", "\xff\xfea\x00\r\x00\n\x00", "\xfe\xff\x00a", "\xff\xfe\x00"} {
		f.Add([]byte(original), "a: é\n\nb: 🌳\n")
	}
	f.Fuzz(func(t *testing.T, original []byte, text string) {
		if plain, err := Text(original); err == nil && bytes.Contains(plain, []byte("\r")) {
			t.Errorf("%q is read as %q, with a carriage return", original, plain)
		}
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\ufeff") {
			return
		}
		saved, err := SavedLike(original, []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if again, err := Text(saved); err != nil || string(again) != text {
			t.Errorf("%q, saved like %q, is read as %q, %v", text, original, again, err)
		}
	})
}

// FuzzQuotes checks that a refusal names the first line that is refused by itself, and that no comment is ever refused.
func FuzzQuotes(f *testing.F) {
	for _, seed := range []string{"", "a: b\nc: “d”\n", "message: “a”\nb: it’s\n# „c‟\n", "\xe2\x80\n«"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := 0
		for i, line := range strings.Split(text, "\n") {
			if want == 0 && CheckQuotes([]byte(line)) != nil {
				want = i + 1
			}
			if err := CheckQuotes([]byte("#" + line)); err != nil {
				t.Errorf("the comment %q is refused: %v", line, err)
			}
		}
		if got := lineOf(t, CheckQuotes([]byte(text))); got != want {
			t.Errorf("%q is refused at line %d, want %d", text, got, want)
		}
	})
}

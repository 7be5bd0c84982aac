// Package manual checks that a reader can get around the manual. The commands in the guides are run by test/cli.
package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const index = "docs/README.md"

var (
	repository = os.DirFS("../..")

	fencedCode   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode   = regexp.MustCompile("`[^`\n]*`")
	inlineLink   = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksResolve(t *testing.T) {
	for _, page := range append(pagesOfTheManual(t), "README.md", "CONTRIBUTING.md", "CHANGELOG.md") {
		for _, l := range linksIn(t, page) {
			_, err := fs.Stat(repository, l.file)
			if err != nil {
				t.Errorf("%s has a broken link: %v", page, err)
			} else if l.anchor != "" && !slices.Contains(anchorsIn(t, l.file), l.anchor) {
				t.Errorf("%s links to %s, which has no heading for #%s", page, l.file, l.anchor)
			}
		}
	}
}

func TestTheIndexNamesEveryPage(t *testing.T) {
	links := linksIn(t, index)
	for _, page := range pagesOfTheManual(t) {
		if page != index && !slices.Contains(links, link{file: page}) {
			t.Errorf("%s does not link to %s", index, page)
		}
	}
}

func pagesOfTheManual(t *testing.T) []string {
	t.Helper()
	var pages []string
	err := fs.WalkDir(repository, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// link points into the repository. Its file is relative to the top.
type link struct{ file, anchor string }

func linksIn(t *testing.T, page string) []link {
	t.Helper()
	text := inlineCode.ReplaceAllString(prose(t, page), "")
	var links []link
	for _, match := range inlineLink.FindAllStringSubmatch(text, -1) {
		file, anchor, _ := strings.Cut(match[1], "#")
		switch {
		case file == "":
			links = append(links, link{page, anchor})
		case !strings.Contains(file, "://"):
			links = append(links, link{path.Join(path.Dir(page), file), anchor})
		}
	}
	return links
}

// anchorsIn derives an anchor from each heading, as GitHub does.
func anchorsIn(t *testing.T, page string) []string {
	t.Helper()
	var anchors []string
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		words := notInAnchors.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

// prose returns a page without its code blocks, in which a comment would look like a heading.
func prose(t *testing.T, page string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, page)
	if err != nil {
		t.Fatal(err)
	}
	return fencedCode.ReplaceAllString(string(text), "")
}

package authn

import (
	"reflect"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/files"
)

func readTokens(t *testing.T, saved string) (Tokens, error) {
	text, err := files.Text([]byte(saved))
	if err != nil {
		t.Fatal(err)
	}
	return parseTokens(text)
}

func TestTokenFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "s3cret,ann,1,\"dev,ops\"\nt;0#p,bob,2\n"
	want := Tokens{}
	want.Add("s3cret", &user.DefaultInfo{Name: "ann", UID: "1", Groups: []string{"dev", "ops"}})
	want.Add("t;0#p", &user.DefaultInfo{Name: "bob", UID: "2"})
	for name, saved := range map[string]string{
		"clean":       clean,
		"Notepad":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":      "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"joined":      "\ufeff" + strings.Replace(clean, "\n", "\n\ufeff", 1),
		"spaces":      "\n  # staff\n \n " + strings.ReplaceAll(clean, ",", " , ") + "\n\n",
		"spreadsheet": "Token,User name,UID,Groups\n" + strings.Replace(clean, ",2", ",2,\n,,,", 1),
	} {
		if got, err := readTokens(t, saved); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %d tokens, %v", name, len(got), err)
		}
	}
}

func TestAmbiguousTokenLinesAreRefused(t *testing.T) {
	for line, cause := range map[string]string{
		"s3cret;ann;1;a,b,c":     "semicolons or tabs",
		"s3cret\tann\t1":         "semicolons or tabs",
		"s3cret,ann,1,dev # old": "comment on a line of its own",
		"s3cret,ann,1,“dev”":     "curly quote",
		"s3cret\u200b,ann,1":     "invisible",
		"s3cret,ann,1,a,b":       "several groups in quotes",
		"s3cret,J\xf6rg,1":       "not UTF-8",
		"first,ann,1":            "same token",
	} {
		_, err := readTokens(t, "first,bob,2\n"+line)
		if err == nil || !strings.HasPrefix(err.Error(), "line 2: ") || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: %v", line, err)
		}
	}
}

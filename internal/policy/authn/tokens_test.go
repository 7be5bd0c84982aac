package authn

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

func readTokens(t *testing.T, saved string) (Tokens, error) {
	text, err := fileutil.Text([]byte(saved))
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

func TestNoHeadingBecomesACredential(t *testing.T) {
	const users = "0f3a9c1d7e52b846,ann,1,dev\n"
	for _, heading := range []string{
		"user,token,uid,groups", "Bearer,Login,ID,Teams", "token,user,groups,uid", "uid,groups,token,user", "auth-token,user-name,user-id",
		"jeton,utilisateur,identifiant,groupes", "Benutzertoken,Benutzer,Benutzer-ID,Gruppen", "Authentifizierungstoken,Name,Kennung",
		"令牌,用户,编号,组", "токен,пользователь,ид,группы", "tokeni,mtu,kitambulisho_cha_mtu,vikundi", "user-token,user,user-id",
		"Column1,Column2,Column3,Column4", "0,1,2,3", "OAuth2,Login,ID", "K8sBearerToken,User,K8sID", "A,B,C,D", "Secret,Owner,,Teams",
	} {
		if _, err := readTokens(t, "# staff\n,,,\n"+heading+"\n"+users); err == nil ||
			!strings.HasPrefix(err.Error(), "line 3: it may be a heading") {
			t.Errorf("%s: %v", heading, err)
		}
	}
	if _, err := readTokens(t, users+"Bearer,Login,ID,Teams\n"); err == nil ||
		!strings.HasPrefix(err.Error(), "line 2: it may be a heading") {
		t.Errorf("the heading of a second file that was joined on: %v", err)
	}
	for _, line := range []string{
		"secret,ann,1001", "secret,ann,u1", "secret,ann,uid-7", "secret,ann,ann", "ann,ann,", "ann-token,ann,ann-uid", "ann-token,ann,",
		"secret,ann@example.com,x", "secret,admin,x,system:masters", "31ada4fd-adec-460c-809a-9e56ceb75269,Ann,", "qHzRkwLmXvTb,Ann,x",
		"token,user,uid\nann-secret,ann,x",
	} {
		if tokens, err := readTokens(t, line); err != nil || len(tokens) != 1 {
			t.Errorf("%q: %d tokens, %v", line, len(tokens), err)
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
		if err == nil || !strings.HasPrefix(err.Error(), "line 2: ") || !strings.Contains(err.Error(), cause) ||
			strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: %v", line, err)
		}
	}
}

// FuzzTokenFile checks that every accepted line has a user, and that neither line endings nor blank lines change who is accepted.
func FuzzTokenFile(f *testing.F) {
	for _, seed := range []string{
		"s3cret,ann,1,\"dev,ops\"\n", "token,user,uid,groups\nt;0#p,bob,2,\n,,,\n", "# staff\n a1b2c3d4 , ann , 1 \n",
		"a;b;c\n", "sep=,\n", "a,ann,1\na,bob,2\n", "\"open,ann,1\n", "a,ann,1 # why\n", "Column1,Column2,Column3", "\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		tokens, err := parseTokens(text)
		if err != nil {
			return
		}
		if _, accepted, _ := tokens.AuthenticateToken(t.Context(), ""); accepted {
			t.Error("the empty token is accepted")
		}
		for _, who := range tokens {
			if who.Name == "" || slices.Contains(who.Groups, "") || strayCharacter.MatchString(who.Name) {
				t.Errorf("accepted the user %q in the groups %q", who.Name, who.Groups)
			}
		}
		again, err := parseTokens([]byte("\r\n" + strings.ReplaceAll(string(text), "\n", "\r\n") + "\r\n"))
		if err != nil || !reflect.DeepEqual(again, tokens) {
			t.Errorf("%d tokens have become %d with other line endings: %v", len(tokens), len(again), err)
		}
	})
}

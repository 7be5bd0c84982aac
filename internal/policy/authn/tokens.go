package authn

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// Tokens are static bearer tokens. They are kept by hash, so the time that a look-up takes says nothing of them.
type Tokens map[[sha256.Size]byte]*user.DefaultInfo

// Add makes a token stand for a user.
func (t Tokens) Add(token string, who *user.DefaultInfo) { t[sha256.Sum256([]byte(token))] = who }

// AuthenticateToken implements authenticator.Token.
func (t Tokens) AuthenticateToken(_ context.Context, token string) (*authenticator.Response, bool, error) {
	who, ok := t[sha256.Sum256([]byte(token))]
	if !ok {
		return nil, false, nil
	}
	return &authenticator.Response{User: who}, true, nil
}

// parseTokens reads Kubernetes' format. Its errors never quote a line, which holds a secret.
func parseTokens(text []byte) (Tokens, error) {
	if err := fileutil.CheckText(text); err != nil {
		return nil, err
	}
	reader := csv.NewReader(bytes.NewReader(trimLines(text)))
	reader.FieldsPerRecord, reader.TrimLeadingSpace, reader.Comment = -1, true, '#'
	tokens := Tokens{}
	for first := true; ; {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return tokens, nil
		} else if err != nil {
			return nil, err
		}
		for i := range record {
			record[i] = strings.TrimSpace(record[i])
		}
		if strings.Join(record, "") == "" {
			continue // a spreadsheet's empty row
		}
		if err := tokens.addRecord(record, first); err != nil {
			line, _ := reader.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		first = false
	}
}

func trimLines(text []byte) (trimmed []byte) {
	for line := range bytes.Lines(text) {
		trimmed = append(append(trimmed, bytes.TrimSpace(line)...), '\n')
	}
	return trimmed
}

var (
	trailingComment = regexp.MustCompile(`\s#`)
	strayCharacter  = regexp.MustCompile(`[\p{Cc}\x{200b}\x{feff}“”]`)
)

func (t Tokens) addRecord(record []string, first bool) error {
	switch {
	case strings.Count(record[0], ";") > 1 || strings.Contains(record[0], "\t") || strings.HasPrefix(record[0], "sep="):
		// Guessing the separator could turn the first letters of a token into a whole one.
		return errors.New("semicolons or tabs seem to separate the columns: save the file with commas")
	case len(record) < 3:
		return fmt.Errorf("it has %d of the columns token,user,uid, which commas must separate", len(record))
	case usualHeading.MatchString(strings.Join(record, ",")):
		return nil
	case slices.ContainsFunc(record, trailingComment.MatchString):
		return errors.New("a # follows a space: put a comment on a line of its own")
	case record[0] == "" || record[1] == "":
		return errors.New("the token or the user is empty")
	case strings.ContainsAny(record[0], " \t\n"):
		return errors.New("the token has white space in it: commas must separate the columns")
	case slices.ContainsFunc(record, strayCharacter.MatchString):
		return errors.New("it has a line break, an invisible character or a curly quote in a column: check its quotes, and type it again")
	case len(record) > 4 && strings.Join(record[4:], "") != "":
		return errors.New(`it has more than 4 columns: put several groups in quotes, as in "a,b"`)
	case mayBeHeading(record, first):
		return errors.New("it may be a heading, whose words would become a token: a heading must read token,user,uid,groups, " +
			"with the columns in that order, and a user needs a random token or a number as uid")
	case t[sha256.Sum256([]byte(record[0]))] != nil:
		return errors.New("an earlier line has the same token")
	}
	who := &user.DefaultInfo{Name: record[1], UID: record[2]}
	if len(record) > 3 {
		for group := range strings.SplitSeq(record[3], ",") {
			group = strings.TrimSpace(group)
			if group != "" {
				who.Groups = append(who.Groups, group)
			}
		}
	}
	t.Add(record[0], who)
	return nil
}

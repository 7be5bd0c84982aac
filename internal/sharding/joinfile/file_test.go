package joinfile

import (
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/base/pki"
)

// FuzzJoinFile damages a real join file: it replaces some lines with any text.
// The file must be refused without a word of its keys, or still name the member that was invited.
func FuzzJoinFile(f *testing.F) {
	members, errMembers := pki.NewAuthority("members")
	serving, errServing := pki.NewAuthority("serving")
	if err := errors.Join(errMembers, errServing); err != nil {
		f.Fatal(err)
	}
	invited := ID{Shard, "alpha"}
	file, err := Authorities{Members: members, Serving: serving}.Invite(Invitation{
		ID: invited, URL: "https://alpha.example:6443", RootURL: "https://root.example",
	})
	if err != nil {
		f.Fatal(err)
	}
	text, err := file.Marshal()
	if err != nil {
		f.Fatal(err)
	}
	sound, err := Parse(text)
	if err != nil {
		f.Fatal(err)
	}
	lines := strings.SplitAfter(string(text), "\n")
	secrets := slices.DeleteFunc(strings.Split(file.Member.Key+file.Serving.Key, "\n"), func(line string) bool { return len(line) < 64 })

	for i, line := range lines {
		if name, _, isField := strings.Cut(line, ":"); isField {
			f.Add(uint8(i), uint8(1), "")
			f.Add(uint8(i), uint8(1), name+": proxy\n")
			f.Add(uint8(i), uint8(1), name+": [1]\n")
		}
	}
	f.Add(uint8(0), uint8(255), "kind: "+fileKind)
	f.Fuzz(func(t *testing.T, first, count uint8, replacement string) {
		from := int(first) % len(lines)
		damaged := slices.Concat(lines[:from], []string{replacement}, lines[min(from+int(count), len(lines)):])
		got, err := Parse([]byte(strings.Join(damaged, "")))
		if err != nil {
			if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(err.Error(), secret[32:]) }) {
				t.Fatalf("the refusal shows a key: %v", err)
			}
			return
		}
		certified, err := IDOf(got.Certificate.Leaf)
		if err != nil || certified != invited || got.ID != invited || got.Fingerprint() != sound.Fingerprint() {
			t.Fatalf("the file passes as %v, with the certificate of %v: %v", got.ID, certified, err)
		}
		if _, err := sound.Certificate.Leaf.Verify(x509.VerifyOptions{Roots: got.Members}); err != nil {
			t.Fatalf("the member would not trust its own kind: %v", err)
		}
		saved, err := got.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := Parse(saved); err != nil || *again.File != *got.File {
			t.Fatalf("it does not survive being saved: %v", err)
		}
	})
}

package etcd_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestScrubOverwritesScatteredPagesAndKeepsTheFile(t *testing.T) {
	t.Parallel()
	const secret, batches = "open-sesame", 100
	directory := t.TempDir()
	engine, err := etcd.Embed(t.Context(), directory, etcd.DefaultEmbeddedQuota)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, engine.Close()) }()
	// Runs of secrets, of several lengths, lie between values that stay.
	write := func(text string, all bool) (revision int64) {
		for batch := range batches {
			var writes []kv.Write
			for i := range 100 {
				value := strings.Repeat(text, 10+batch*i%400)
				if i%(2+batch%9) == 0 {
					value = strings.Repeat("k", 1500)
				}
				if all || value[0] != 'k' {
					writes = append(writes, kv.Write{Span: kv.Span{Key: fmt.Sprint("/", batch, "/", i)}, Value: []byte(value)})
				}
			}
			revision, _, err = engine.Commit(t.Context(), nil, writes)
			testkit.Must(t, err)
		}
		return revision
	}
	write(secret, true)
	testkit.Must(t, engine.Compact(t.Context(), write("x", false), true))
	path := filepath.Join(directory, "member", "snap", "db")
	read := func() (os.FileInfo, bool) {
		file, errRead := os.ReadFile(path)
		info, errStat := os.Stat(path)
		testkit.Must(t, errRead)
		testkit.Must(t, errStat)
		return info, bytes.Contains(file, []byte(secret))
	}
	before, found := read()
	if !found {
		t.Fatal("the compaction alone has removed the values")
	}
	usedBefore, _, err := engine.Space(t.Context())
	testkit.Must(t, err)

	testkit.Must(t, engine.(kv.LocalEngine).Scrub(t.Context()))
	if after, found := read(); found || !os.SameFile(before, after) {
		t.Errorf("the old values are still there (%v), or the file has been copied", found)
	}
	if used, _, err := engine.Space(t.Context()); err != nil || used > usedBefore+usedBefore/10 {
		t.Errorf("%d bytes are in use after %d, %v", used, usedBefore, err)
	}
	if all, err := engine.Range(t.Context(), kv.Query{Span: kv.Below("/"), CountOnly: true}); err != nil || all.Count != batches*100 {
		t.Errorf("%d keys are left, %v", all.Count, err)
	}
}

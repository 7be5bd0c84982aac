package durability

import (
	"encoding/base64"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// fingerprint returns a checksum of each file below a directory.
func fingerprint(t *testing.T, directory string) map[string]uint32 {
	t.Helper()
	sums := map[string]uint32{}
	kit.Must(t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			sums[path] = crc32.ChecksumIEEE(readFile(t, path))
		}
		return err
	}))
	return sums
}

// encryption returns an EncryptionConfiguration whose key is made of one letter.
func encryption(resources, letter string) string {
	return `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [` + resources + `],
  providers: [{aesgcm: {keys: [{name: only, secret: ` + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32))) + `}]}}]}]`
}

package joinfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// What the root shard leaves in its directory, so that members can be invited whether or not it runs.
const (
	servingAuthority = "ca"
	membersAuthority = "members-ca"
	rootURLFile      = "root-url"
	// rotationFile exists once the members' authority has been rotated.
	rotationFile = "members-ca.json"
)

// Save writes the authorities, and the root shard's published address, to its directory.
func (a Authorities) Save(directory, rootURL string) error {
	rotation, err := json.Marshal(a.Rotation)
	if path := filepath.Join(directory, rotationFile); err == nil && a.Installation != "" {
		err = fileutil.WritePrivate(path, rotation)
	} else if err == nil {
		err = os.RemoveAll(path)
	}
	return errors.Join(err,
		SavePair(directory, servingAuthority, a.Serving), SavePair(directory, membersAuthority, a.Members),
		fileutil.WritePrivate(filepath.Join(directory, rootURLFile), []byte(rootURL+"\n")))
}

// Load is the inverse of Save.
func Load(directory string) (a Authorities, rootURL string, err error) {
	a.Members, err = loadPair(directory, membersAuthority)
	if errors.Is(err, fs.ErrNotExist) {
		return a, "", fmt.Errorf("%s is not the directory of a root shard that has run without --join: it has no %s.key",
			directory, membersAuthority)
	}
	var errServing error
	a.Serving, errServing = LoadServingAuthority(directory)
	text, errURL := fileutil.ReadText(filepath.Join(directory, rootURLFile))
	rotation, errRotation := fileutil.ReadText(filepath.Join(directory, rotationFile))
	if errRotation == nil {
		errRotation = json.Unmarshal(rotation, &a.Rotation)
	} else if errors.Is(errRotation, fs.ErrNotExist) {
		errRotation = nil
	}
	return a, strings.TrimSpace(string(text)), cmp.Or(err, errServing, errURL, errRotation)
}

// LoadServingAuthority returns ca.crt and ca.key, which an admin may have put there.
func LoadServingAuthority(directory string) (pki.Pair, error) {
	return loadPair(directory, servingAuthority)
}

// loadPair reports fs.ErrNotExist only if there is no certificate.
func loadPair(directory, name string) (pair pki.Pair, err error) {
	if pair.Cert, err = fileutil.ReadText(filepath.Join(directory, name+".crt")); err != nil {
		return pki.Pair{}, err
	}
	if pair.Key, err = fileutil.ReadText(filepath.Join(directory, name+".key")); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s.crt in %s has no %[1]s.key", name, directory)
	}
	return pair, err
}

// SavePair writes the key first, so that a certificate on disk always has one.
func SavePair(directory, name string, pair pki.Pair) error {
	if err := fileutil.WritePrivate(filepath.Join(directory, name+".key"), pair.Key); err != nil {
		return err
	}
	return fileutil.WritePrivate(filepath.Join(directory, name+".crt"), pair.Cert)
}

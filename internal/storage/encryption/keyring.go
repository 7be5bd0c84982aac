package encryption

import (
	"bytes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

const (
	// sealedPrefix starts the values of every provider of Kubernetes. The label that it begins names the provider and the key.
	sealedPrefix = "k8s:enc:"
	// ownPrefix starts those of a Keyring.
	ownPrefix = sealedPrefix + "coppice:v1:"
)

// labelOf returns the start of a value that names its key, such as "k8s:enc:aesgcm:v1:first:", or "" for a plain one.
func labelOf(data []byte) string {
	const fields = 5
	if !bytes.HasPrefix(data, []byte(sealedPrefix)) {
		return ""
	}
	parts := bytes.SplitN(data, []byte(":"), fields+1)
	return string(data[:len(data)-len(parts[len(parts)-1])])
}

// Keyring is the content of a key file. Its first key encrypts, and all decrypt.
type Keyring []key

// key is one of XChaCha20-Poly1305, whose nonces are long enough to be random for any number of writes.
type key struct {
	text, label string
	aead        cipher.AEAD
}

func parseKey(text string) (key, error) {
	secret, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return key{}, err
	}
	aead, err := chacha20poly1305.NewX(secret)
	sum := sha256.Sum256(secret)
	return key{text: text, label: fmt.Sprintf("%s%x:", ownPrefix, sum[:6]), aead: aead}, err
}

// NewKeyring returns one with a random key.
func NewKeyring() (Keyring, error) {
	secret := make([]byte, chacha20poly1305.KeySize)
	if _, err := rand.Read(secret); err != nil {
		return nil, err
	}
	return ParseKeyring(base64.StdEncoding.EncodeToString(secret))
}

// ParseKeyring reads a key from each line that is neither empty nor a comment. No error quotes a line.
func ParseKeyring(text string) (ring Keyring, _ error) {
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		parsed, err := parseKey(line)
		if err != nil {
			return nil, fmt.Errorf("line %d is not a key: that is 32 random bytes as base64, such as \"openssl rand -base64 32\" prints",
				i+1)
		}
		ring = ring.With(Keyring{parsed})
	}
	return ring, nil
}

// ReadKeyring reads a key file, which must hold a key.
func ReadKeyring(path string) (Keyring, error) {
	text, err := fileutil.ReadText(path)
	if err != nil {
		return nil, err
	}
	ring, err := ParseKeyring(string(text))
	if err == nil && len(ring) == 0 {
		err = errors.New("it holds no key")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return ring, nil
}

// With returns the keys, and after them those of others that they lack.
func (r Keyring) With(others Keyring) Keyring {
	all := slices.Clone(r)
	for _, other := range others {
		if all.index(other.label) < 0 {
			all = append(all, other)
		}
	}
	return all
}

// Text is the inverse of ParseKeyring. It is empty if the keyring is.
func (r Keyring) Text() string {
	var text strings.Builder
	for _, k := range r {
		text.WriteString(k.text + " # " + nameOf(k.label) + "\n")
	}
	return text.String()
}

// Save writes a key file, and returns once that would survive a crash.
func (r Keyring) Save(path string) error {
	return fileutil.StreamPrivate(path, func(to io.Writer) error {
		_, err := io.WriteString(to,
			"# The keys of Coppice's Secrets, which cannot be read without them. The first encrypts, and all decrypt.\n"+r.Text())
		return err
	})
}

// nameOf returns the name of the key in a label.
func nameOf(label string) string {
	label = strings.TrimSuffix(label, ":")
	return label[strings.LastIndexByte(label, ':')+1:]
}

func (r Keyring) index(label string) int {
	return slices.IndexFunc(r, func(k key) bool { return k.label == label })
}

func (k key) seal(plain, boundTo []byte) ([]byte, error) {
	start := len(k.label) + k.aead.NonceSize()
	sealed := make([]byte, start, start+len(plain)+k.aead.Overhead())
	nonce := sealed[copy(sealed, k.label):]
	if _, err := rand.Read(nonce); err != nil {
		return nil, err
	}
	return k.aead.Seal(sealed, nonce, plain, boundTo), nil
}

func (k key) open(sealed, boundTo []byte) ([]byte, error) {
	sealed = sealed[len(k.label):]
	if len(sealed) < k.aead.NonceSize() {
		return nil, errors.New("the encrypted value has been cut off")
	}
	return k.aead.Open(nil, sealed[:k.aead.NonceSize()], sealed[k.aead.NonceSize():], boundTo)
}

package backups

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// ageSignature starts every file that age has encrypted.
const ageSignature = "age-encryption.org/"

// Lock says whom a backup is encrypted to.
type Lock struct {
	keys, keyFiles []string
	passphraseFile string
	flags          *pflag.FlagSet

	recipients []age.Recipient
}

// AddFlags registers the flags.
func (l *Lock) AddFlags(flags *pflag.FlagSet) {
	l.flags = flags
	flags.StringArrayVar(&l.keys, "recipient", nil, "Encrypt it to an age public `key`; can be repeated")
	flags.StringArrayVar(&l.keyFiles, "recipients-file", nil, "Encrypt it to the age public keys in a `file`; can be repeated")
	flags.StringVar(&l.passphraseFile, "passphrase-file", "", "Encrypt it to the passphrase in a `file`")
}

// Load reads what the flags name. A flag that is empty, as from a variable that is not set, is an error.
func (l *Lock) Load() error {
	for _, key := range l.keys {
		parsed, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(key)))
		if err != nil { // which could quote a private key
			return errors.New("--recipient takes a public key that starts with age1, as age-keygen prints it")
		}
		l.recipients = append(l.recipients, parsed...)
	}
	for _, path := range l.keyFiles {
		text, err := readKeys(path)
		if err != nil {
			return fmt.Errorf("--recipients-file: %w", err)
		}
		parsed, err := age.ParseRecipients(text)
		if err != nil {
			return fmt.Errorf("--recipients-file: %s must hold public keys that start with age1, one on each line", path)
		}
		l.recipients = append(l.recipients, parsed...)
	}
	if !l.flags.Changed("passphrase-file") {
		return nil
	}
	if len(l.recipients) > 0 {
		return errors.New("a backup is encrypted either to a passphrase or to recipients")
	}
	passphrase, err := readPassphrase(l.passphraseFile)
	if err != nil {
		return err
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	l.recipients = []age.Recipient{recipient}
	return err
}

// Encrypts reports whether any flag has asked for that.
func (l *Lock) Encrypts() bool { return len(l.recipients) > 0 }

// Write encrypts what fill writes, if that has been asked for.
func (l *Lock) Write(to io.Writer, fill func(io.Writer) error) error {
	if !l.Encrypts() {
		return fill(to)
	}
	encrypted, err := age.Encrypt(to, l.recipients...)
	if err != nil {
		return err
	}
	if err := fill(encrypted); err != nil {
		return err
	}
	return encrypted.Close()
}

// Unlock says what opens an encrypted backup.
type Unlock struct {
	keyFiles       []string
	passphraseFile string

	identities []age.Identity
}

// AddFlags registers the flags.
func (u *Unlock) AddFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&u.keyFiles, "identity-file", nil,
		"The `file` with the age private key that opens an encrypted backup; can be repeated")
	flags.StringVar(&u.passphraseFile, "passphrase-file", "", "The `file` with the passphrase that opens an encrypted backup")
}

// Load reads what the flags name.
func (u *Unlock) Load() error {
	for _, path := range u.keyFiles {
		text, err := readKeys(path)
		if err != nil {
			return fmt.Errorf("--identity-file: %w", err)
		}
		parsed, err := age.ParseIdentities(text)
		if err != nil {
			return fmt.Errorf("--identity-file: %s must hold private keys that start with AGE-SECRET-KEY-, as age-keygen writes them", path)
		}
		u.identities = append(u.identities, parsed...)
	}
	if u.passphraseFile == "" {
		return nil
	}
	passphrase, err := readPassphrase(u.passphraseFile)
	if err != nil {
		return err
	}
	identity, err := age.NewScryptIdentity(passphrase)
	u.identities = append(u.identities, identity)
	return err
}

// Read returns a file's content, decrypted if it needs to be.
func (u *Unlock) Read(from io.Reader) (io.Reader, error) {
	file := bufio.NewReader(from)
	start, err := file.Peek(len(ageSignature))
	switch encrypted := string(start) == ageSignature; {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !encrypted && len(u.identities) > 0: // whoever counts on a passphrase must not be handed another's file
		return nil, errors.New("it is not encrypted: leave out --identity-file and --passphrase-file")
	case !encrypted:
		return file, nil
	case len(u.identities) == 0:
		return nil, errors.New("the backup is encrypted: give --identity-file or --passphrase-file")
	}
	plain, err := age.Decrypt(file, u.identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, errors.New("the backup is encrypted to another key or passphrase than the one given")
	} else if err != nil {
		return nil, fmt.Errorf("the backup is damaged: %w", err)
	}
	return plain, nil
}

// readKeys drops the spaces around each line, which age does not.
func readKeys(path string) (io.Reader, error) {
	text, err := fileutil.ReadText(path)
	var trimmed bytes.Buffer
	for line := range bytes.Lines(text) {
		trimmed.Write(bytes.TrimSpace(line))
		trimmed.WriteByte('\n')
	}
	return &trimmed, err
}

// readPassphrase takes a file's one line, without the spaces around it.
func readPassphrase(path string) (string, error) {
	text, err := fileutil.ReadText(path)
	if err == nil {
		err = fileutil.CheckText(text)
	}
	if err != nil {
		return "", fmt.Errorf("--passphrase-file: %w", err)
	}
	passphrase := strings.TrimSpace(string(text))
	if passphrase == "" || strings.Contains(passphrase, "\n") {
		return "", fmt.Errorf("--passphrase-file: %s must hold the passphrase on one line, and nothing else", path)
	}
	return passphrase, nil
}

package snapshot

import (
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// maxIdentityBytes ends the reading of a snapshot that was given to --identity by mistake.
const maxIdentityBytes = 1 << 20

var blanksAroundLines = regexp.MustCompile(`(?m)^[ \t]+|[ \t\r]+$`)

// Decrypt reads what age has encrypted to one of the identities.
func Decrypt(r io.Reader, identities []age.Identity) (io.Reader, error) {
	if len(identities) == 0 {
		return nil, fail.Invalid.Errorf("it is encrypted; give --identity the file with a recipient's private key")
	}
	decrypted, err := age.Decrypt(r, identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, fail.Invalid.Errorf("it is encrypted to other keys; give --identity the file with a recipient's private key")
	}
	if err != nil {
		return nil, unreadable(err)
	}
	return decrypted, nil
}

// ReadIdentities reads files of age private keys. Its errors never quote a key.
func ReadIdentities(files []string) (identities []age.Identity, err error) {
	for _, file := range files {
		if strings.Contains(strings.ToUpper(file), "AGE-SECRET-KEY-") {
			return nil, fail.Invalid.Errorf("--identity was given a private key; give it the path of a file that holds the key")
		}
		f, err := os.Open(file)
		if err != nil {
			return nil, fail.Invalid.Errorf(`%w; give --identity a file that "age-keygen" wrote`, err)
		}
		text, err := io.ReadAll(transform.NewReader(io.LimitReader(f, maxIdentityBytes), unicode.BOMOverride(transform.Nop)))
		if _ = f.Close(); err != nil {
			return nil, fail.Invalid.Errorf(`%w; give --identity a file that "age-keygen" wrote`, err)
		}
		// A key is often pasted from a password manager, with blanks around it that age's parser refuses.
		parsed, err := age.ParseIdentities(bytes.NewReader(blanksAroundLines.ReplaceAll(text, nil)))
		// The parser's error may quote a key.
		if err != nil {
			return nil, fail.Invalid.Errorf(`%s is not a file of age private keys; give --identity one that "age-keygen" wrote`, file)
		}
		identities = append(identities, parsed...)
	}
	return identities, nil
}

package backup

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
)

const (
	ageMagic  = "age-encryption.org/"
	zstdMagic = "\x28\xb5\x2f\xfd"
	// maxWindow is what the zstd program accepts by default. It bounds the memory that a damaged header can ask for.
	maxWindow = 128 << 20
)

// pack writes a verified snapshot to dst, compressed and then encrypted if so asked.
func pack(ctx context.Context, dst io.Writer, snapshot io.Reader, compress bool, recipients []age.Recipient) error {
	var layers []io.Closer
	if len(recipients) > 0 {
		encrypted, err := age.Encrypt(dst, recipients...)
		if err != nil {
			return err
		}
		dst, layers = encrypted, append(layers, encrypted)
	}
	if compress {
		// One thread leaves the other cores to etcd, and needs no cleaning up after a failure.
		compressed, err := zstd.NewWriter(dst, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(4<<20))
		if err != nil {
			return err
		}
		dst, layers = compressed, append(layers, compressed)
	}
	if _, err := copyVerified(ctx, dst, snapshot); err != nil {
		return err
	}
	for _, layer := range slices.Backward(layers) {
		if err := layer.Close(); err != nil {
			return err
		}
	}
	return nil
}

// unpack undoes pack. It goes by content, since a snapshot may have been renamed or packed by hand.
func unpack(ctx context.Context, dst io.Writer, stored io.Reader, identities []age.Identity) (size int64, err error) {
	r := bufio.NewReader(stored)
	if startsWith(r, armor.Header) {
		r = bufio.NewReader(armor.NewReader(r))
	}
	if startsWith(r, ageMagic) {
		decrypted, err := decrypt(r, identities)
		if err != nil {
			return 0, err
		}
		r = bufio.NewReader(decrypted)
	}
	if !startsWith(r, zstdMagic) {
		return copyVerified(ctx, dst, unpacking{r})
	}
	decompressed, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return 0, err
	}
	defer decompressed.Close()
	return copyVerified(ctx, dst, unpacking{decompressed})
}

// plain reports whether a file can be used as it is. A pipe cannot be read at an offset, and so is not.
func plain(file *os.File) bool {
	r := bufio.NewReader(io.NewSectionReader(file, 0, math.MaxInt64))
	_, err := r.Peek(1)
	return err == nil && !startsWith(r, armor.Header) && !startsWith(r, ageMagic) && !startsWith(r, zstdMagic)
}

func startsWith(r *bufio.Reader, magic string) bool {
	head, _ := r.Peek(len(magic))
	return string(head) == magic
}

// unpacking tells a failure to read from one to write.
type unpacking struct{ r io.Reader }

func (u unpacking) Read(p []byte) (int, error) {
	n, err := u.r.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped EOF is a failure, not an end.
		err = unreadable(err)
	}
	return n, err
}

func unreadable(err error) error {
	return fmt.Errorf("it is damaged, or reading it was cut short (%w); try again, or use another snapshot", err)
}

func decrypt(r io.Reader, identities []age.Identity) (io.Reader, error) {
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

func readIdentities(files []string) (identities []age.Identity, err error) {
	for _, file := range files {
		if strings.Contains(strings.ToUpper(file), "AGE-SECRET-KEY-") {
			return nil, fail.Invalid.Errorf("--identity was given a private key; give it the path of a file that holds the key")
		}
		f, err := os.Open(file)
		if err != nil {
			return nil, fail.Invalid.Errorf(`%w; give --identity a file that "age-keygen" wrote`, err)
		}
		parsed, err := age.ParseIdentities(f)
		// The parser's error may quote a key.
		if _ = f.Close(); err != nil {
			return nil, fail.Invalid.Errorf(`%s is not a file of age private keys; give --identity one that "age-keygen" wrote`, file)
		}
		identities = append(identities, parsed...)
	}
	return identities, nil
}

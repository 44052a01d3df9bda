package archive

import (
	"bytes"
	"io"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
)

// unwrapper decrypts and decompresses one segment after another. It reuses its memory, so a long replay needs no more than a short one.
type unwrapper struct {
	identities []age.Identity
	decoder    *zstd.Decoder
	segment    bytes.Buffer
}

func newUnwrapper(identityFiles []string) (*unwrapper, error) {
	identities, err := snapshot.ReadIdentities(identityFiles)
	if err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(changes.MaxSegment))
	return &unwrapper{identities: identities, decoder: decoder}, err
}

func (u *unwrapper) close() { u.decoder.Close() }

// unwrap returns bytes that are valid until the next call.
func (u *unwrapper) unwrap(stored io.Reader, suffix string) (_ []byte, err error) {
	if strings.Contains(suffix, ".age") {
		if stored, err = snapshot.Decrypt(stored, u.identities); err != nil {
			return nil, err
		}
	}
	if strings.Contains(suffix, ".zst") {
		if err := u.decoder.Reset(stored); err != nil {
			return nil, err
		}
		stored = u.decoder
	}
	u.segment.Reset()
	_, err = u.segment.ReadFrom(io.LimitReader(stored, changes.MaxSegment))
	return u.segment.Bytes(), err
}

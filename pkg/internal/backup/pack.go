package backup

import (
	"context"
	"io"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
)

// pack writes a verified snapshot to dst.
func pack(ctx context.Context, dst io.Writer, snapshot io.Reader, compress bool, recipients []age.Recipient) error {
	return (&Wrapper{Compress: compress, Recipients: recipients}).Wrap(dst, func(dst io.Writer) error {
		_, err := dbfile.CopyVerified(ctx, dst, snapshot)
		return err
	})
}

// Wrapper compresses and then encrypts one object after another, if so asked.
type Wrapper struct {
	Compress   bool
	Recipients []age.Recipient
	// encoder is kept, because a new one allocates many times the size of a usual segment.
	encoder *zstd.Encoder
}

// Wrap writes to dst what fill writes.
func (w *Wrapper) Wrap(dst io.Writer, fill func(io.Writer) error) (err error) {
	var layers []io.Closer
	if len(w.Recipients) > 0 {
		encrypted, err := age.Encrypt(dst, w.Recipients...)
		if err != nil {
			return err
		}
		dst, layers = encrypted, append(layers, encrypted)
	}
	if w.Compress {
		if w.encoder == nil {
			// One thread leaves the other cores to etcd, and needs no cleaning up after a failure.
			if w.encoder, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(4<<20)); err != nil {
				return err
			}
		}
		w.encoder.Reset(dst)
		dst, layers = w.encoder, append(layers, w.encoder)
	}
	if err := fill(dst); err != nil {
		return err
	}
	for _, layer := range slices.Backward(layers) {
		if err := layer.Close(); err != nil {
			return err
		}
	}
	return nil
}

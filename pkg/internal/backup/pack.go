package backup

import (
	"context"
	"io"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// pack writes a verified snapshot to dst.
func pack(ctx context.Context, dst io.Writer, snapshot io.Reader, compress bool, recipients []age.Recipient) error {
	return (&wrapper{compress: compress, recipients: recipients}).wrap(dst, func(dst io.Writer) error {
		_, err := copyVerified(ctx, dst, snapshot)
		return err
	})
}

// wrapper compresses and then encrypts one object after another, if so asked.
type wrapper struct {
	compress   bool
	recipients []age.Recipient
	// encoder is kept, because a new one allocates many times the size of a usual segment.
	encoder *zstd.Encoder
}

func (w *wrapper) wrap(dst io.Writer, fill func(io.Writer) error) (err error) {
	var layers []io.Closer
	if len(w.recipients) > 0 {
		encrypted, err := age.Encrypt(dst, w.recipients...)
		if err != nil {
			return err
		}
		dst, layers = encrypted, append(layers, encrypted)
	}
	if w.compress {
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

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
	return wrap(dst, compress, recipients, func(dst io.Writer) error {
		_, err := copyVerified(ctx, dst, snapshot)
		return err
	})
}

// wrap compresses and then encrypts what fill writes, if so asked.
func wrap(dst io.Writer, compress bool, recipients []age.Recipient, fill func(io.Writer) error) error {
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

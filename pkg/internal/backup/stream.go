package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

const (
	// sector divides the size of every database, which is how etcdutl, too, finds the trailer.
	sector = 512
	// chunk is a multiple of sector, so the trailer never spans two.
	chunk = 512 * sector

	boltMagic       = 0xED0CDAED
	boltMagicOffset = 16
)

var (
	errNotSnapshot = errors.New(`it is not an etcd snapshot; name one made by "etcdpivot snapshot save" or "etcdctl snapshot save"`)
	errNoTrailer   = errors.New("it does not end in a SHA-256, so it was cut short or copied from a data directory; use another snapshot")
	errDamaged     = errors.New("it does not match its SHA-256, so it is damaged; use another snapshot")
)

// copyVerified copies etcd's snapshot stream, and fails unless that ends in the hash of what came before.
func copyVerified(ctx context.Context, dst io.Writer, src io.Reader) (size int64, err error) {
	hash, buf := sha256.New(), make([]byte, chunk)
	for ctx.Err() == nil {
		n, err := readChunk(src, buf)
		if err != nil {
			return size, err
		}
		if size == 0 && (n < sector || binary.NativeEndian.Uint32(buf[boltMagicOffset:]) != boltMagic) {
			return size, errNotSnapshot
		}
		database := n - n%sector
		var hashing sync.WaitGroup
		hashing.Go(func() { hash.Write(buf[:database]) })
		_, err = dst.Write(buf[:n])
		hashing.Wait()
		switch size += int64(n); {
		case err != nil:
			return size, err
		case n == chunk:
		case n-database != sha256.Size:
			return size, errNoTrailer
		case !bytes.Equal(hash.Sum(nil), buf[database:n]):
			return size, errDamaged
		default:
			return size, nil
		}
	}
	return size, context.Cause(ctx)
}

// readChunk fills buf unless the stream ends. io.ReadFull would not tell an end from a broken connection.
func readChunk(r io.Reader, buf []byte) (filled int, err error) {
	for filled < len(buf) && err == nil {
		var n int
		n, err = r.Read(buf[filled:])
		filled += n
	}
	if err == io.EOF {
		err = nil
	}
	return filled, err
}

package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"sync"
)

const (
	// Every database's size is a multiple of sector. etcdutl also relies on that to find the SHA-256 trailer.
	sector = 512
	// chunk is a multiple of sector, so the trailer never spans two.
	chunk = 512 * sector
)

var errNotSnapshot = errors.New(`it is not an etcd snapshot; name one made by "etcdpivot snapshot save" or "etcdctl snapshot save", ` +
	"plain or packed with age, gzip, zstd, bzip2, xz, zip or tar")

// HashProblem is why a snapshot fails its SHA-256 check.
type HashProblem string

// The problems.
const (
	HashMissing  HashProblem = "Missing"
	HashMismatch HashProblem = "Mismatch"
)

func (p HashProblem) Error() string {
	if p == HashMissing {
		return "it does not end in a SHA-256, so it was cut short or copied from a data directory"
	}
	return "it does not match its SHA-256, so it is damaged"
}

// copyVerified copies etcd's snapshot stream, and fails unless that ends in the hash of what came before.
func copyVerified(ctx context.Context, dst io.Writer, src io.Reader) (size int64, err error) {
	hash, buf := sha256.New(), make([]byte, chunk)
	for ctx.Err() == nil {
		n, err := readChunk(src, buf)
		if err != nil {
			return size, err
		}
		if size == 0 && !isDatabase(buf[:n]) {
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
			return size, HashMissing
		case !bytes.Equal(hash.Sum(nil), buf[database:n]):
			return size, HashMismatch
		default:
			return size, nil
		}
	}
	return size, context.Cause(ctx)
}

// readChunk fills buf unless the stream ends. io.ReadFull would not distinguish the end from a broken connection.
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

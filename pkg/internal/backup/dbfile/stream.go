package dbfile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"sync"
)

const (
	// Every database's size is a multiple of sector. etcdutl also relies on that to find the SHA-256 trailer.
	Sector = 512
	// Chunk is a multiple of sector, so the trailer never spans two.
	Chunk = 512 * Sector
)

var ErrNotSnapshot = errors.New(`it is not an etcd snapshot; name one made by "etcdpivot snapshot save" or "etcdctl snapshot save", ` +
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

// CopyVerified copies etcd's snapshot stream, and fails unless that ends in the hash of what came before.
func CopyVerified(ctx context.Context, dst io.Writer, src io.Reader) (size int64, err error) {
	hash, buf := sha256.New(), make([]byte, Chunk)
	for ctx.Err() == nil {
		n, err := ReadChunk(src, buf)
		if err != nil {
			return size, err
		}
		if size == 0 && !IsDatabase(buf[:n]) {
			return size, ErrNotSnapshot
		}
		database := n - n%Sector
		var hashing sync.WaitGroup
		hashing.Go(func() { hash.Write(buf[:database]) })
		_, err = dst.Write(buf[:n])
		hashing.Wait()
		switch size += int64(n); {
		case err != nil:
			return size, err
		case n == Chunk:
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

// ReadChunk fills buf unless the stream ends. io.ReadFull would not distinguish the end from a broken connection.
func ReadChunk(r io.Reader, buf []byte) (filled int, err error) {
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

// Seal truncates the file to its database and appends a SHA-256, which makes it a regular snapshot.
func Seal(file *os.File, database int64) (size int64, err error) {
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, database)); err != nil {
		return 0, err
	}
	if _, err := file.WriteAt(hash.Sum(nil), database); err != nil {
		return 0, err
	}
	return database + sha256.Size, file.Truncate(database + sha256.Size)
}

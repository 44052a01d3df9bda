// Package restore builds, for the agent, the first member of a restored cluster, from a snapshot or from a survivor's
// data. Damaged data can crash everything here but Stage, so the rest must run in a separate process.
package restore

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const (
	// OwnData and Founding stand in for a digest: the host's own data, and the snapshot that a new cluster is founded from.
	OwnData, Founding = "own", "founding"

	stagingDir = "restore"
	// revisionGap is more than any client's revision can be ahead of the highest one that a host remembers.
	revisionGap = 1_000_000_000
	// revisionsPerSecond is faster than etcd can write for long.
	revisionsPerSecond = 100_000
)

// Revision returns where a restored cluster starts, so that no watcher is ahead of it. It also rises with the clock,
// which keeps that true when every host is lost, and when one snapshot is restored twice.
func Revision(seen int64, now time.Time) int64 {
	return max(seen+revisionGap, now.Unix()*revisionsPerSecond)
}

// File is the path of a staged snapshot, on the disk that it will be restored to.
func File(dir datadir.Dir, digest string) string {
	return filepath.Join(dir.Data, stagingDir, filepath.Base(cmp.Or(digest, OwnData))+".db")
}

// Staged reports whether the snapshot with that digest is staged.
func Staged(dir datadir.Dir, digest string) bool {
	_, err := os.Stat(File(dir, digest))
	return err == nil
}

// Digest returns the SHA-256 that a snapshot ends with.
func Digest(snapshot *io.SectionReader) (string, error) {
	sum := make([]byte, sha256.Size)
	_, err := snapshot.ReadAt(sum, snapshot.Size()-sha256.Size)
	return hex.EncodeToString(sum), err
}

// Stage stores a snapshot of that size if it has that digest, and there is room to restore it.
func Stage(dir datadir.Dir, digest string, size int64, snapshot io.Reader) error {
	return stage(dir, digest, digest, size, snapshot)
}

// StageFounding stores the snapshot that the host is to found its cluster from.
func StageFounding(dir datadir.Dir, snapshot *io.SectionReader) error {
	digest, err := Digest(snapshot)
	if err != nil {
		return err
	}
	return stage(dir, Founding, digest, snapshot.Size(), snapshot)
}

func stage(dir datadir.Dir, name, digest string, size int64, snapshot io.Reader) error {
	if err := CheckRoomToStage(dir, size); err != nil {
		return err
	}
	return atomicfile.Stream(File(dir, name), atomicfile.Secret, func(w io.Writer) error {
		sum, err := copyAndHash(w, snapshot, size-sha256.Size)
		if err == nil && hex.EncodeToString(sum) != digest {
			return errors.New("the snapshot was damaged on its way; run the command again")
		}
		return err
	})
}

// copyAndHash receives and hashes each chunk while the one before is written, which takes about as long.
func copyAndHash(dst io.Writer, src io.Reader, size int64) ([]byte, error) {
	hash, filling, full := sha256.New(), make([]byte, api.MiB), make([]byte, api.MiB)
	var writing errgroup.Group
	for size > 0 {
		chunk := filling[:min(size, int64(len(filling)))]
		_, err := io.ReadFull(src, chunk)
		hash.Write(chunk)
		if err = cmp.Or(writing.Wait(), err); err != nil {
			return nil, err
		}
		writing.Go(func() error {
			_, err := dst.Write(chunk)
			return err
		})
		size, filling, full = size-int64(len(chunk)), full, filling
	}
	return hash.Sum(nil), writing.Wait()
}

// checkRoom requires free space for a second database and WAL, because the old data is kept.
func checkRoom(dir datadir.Dir, database, logs api.Size) error {
	roots := dir.Roots()
	for i, root := range roots {
		var need api.Size
		if i == 0 {
			need = database
		}
		if i == len(roots)-1 {
			need += logs + datadir.MinFree
		}
		if free, err := datadir.Free(root); err == nil && free < need {
			return fail.Unsafe.Errorf("the disk of %s has %s free, and restoring beside the old data takes %s; %s",
				root, free, need, dir.SetAsideRoomOn(root).Cure("make room"))
		}
	}
	return nil
}

// CheckRoomToStage checks the free space for a restore from a snapshot of that size.
func CheckRoomToStage(dir datadir.Dir, size int64) error { return checkRoom(dir, api.Size(size), 0) }

// CheckRoomToExtract checks the free space for a recovery, which copies the member's WAL too.
func CheckRoomToExtract(dir datadir.Dir) error {
	sizeOf := func(paths ...string) (size api.Size) {
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				size += api.Size(info.Size())
			}
		}
		return size
	}
	logs, _ := fs.Glob(os.DirFS(dir.WAL()), "*")
	for i := range logs {
		logs[i] = filepath.Join(dir.WAL(), logs[i])
	}
	return checkRoom(dir, sizeOf(dir.DB()), sizeOf(logs...))
}

// Clear removes everything that was staged. It is all copies, so no data is lost.
func Clear(dir datadir.Dir) error {
	var err error
	for _, root := range dir.Roots() {
		err = errors.Join(err, os.RemoveAll(filepath.Join(root, stagingDir)))
	}
	return err
}

// scratch returns an empty directory of the same shape as dir, on the same disks.
func scratch(dir datadir.Dir) (datadir.Dir, error) {
	work := datadir.Dir{Data: filepath.Join(dir.Data, stagingDir, "work")}
	if dir.WALRoot != "" {
		work.WALRoot = filepath.Join(dir.WALRoot, stagingDir, "work")
	}
	var err error
	for _, root := range work.Roots() {
		err = errors.Join(err, os.RemoveAll(root), os.MkdirAll(root, 0o700))
	}
	return work, err
}

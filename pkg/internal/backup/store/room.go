package store

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

const (
	// logReserve is four more segments of a member's WAL.
	logReserve = 256 * api.MiB
	// poolTolerance is how much may be written to a storage pool between reading the free space of two of its volumes.
	poolTolerance = 16 * api.MiB
)

// Reserve is the free space that the members on a file system need.
type Reserve struct {
	Size api.Size
	// owners are their data directories.
	owners []string
	// neighbours are all that were looked at, in case one has data set aside.
	neighbours []datadir.Dir
	path       string
}

// ReserveAt returns the space that each database on path's file system needs to double in size and then be defragmented.
func ReserveAt(path string, neighbours []datadir.Dir, quota api.Size) (r Reserve) {
	r.path = path
	var counted []os.FileInfo
	for _, neighbour := range neighbours {
		db, err := os.Stat(neighbour.DB())
		if err != nil || slices.ContainsFunc(counted, func(other os.FileInfo) bool { return os.SameFile(db, other) }) {
			continue
		}
		counted, r.neighbours = append(counted, db), append(r.neighbours, neighbour)
		var need api.Size
		if size := api.Size(db.Size()); sharesSpace(path, neighbour.DB()) {
			grown := 2 * size
			if quota > 0 {
				grown = max(min(grown, quota), size)
			}
			need += (grown - size) + grown
		}
		if sharesSpace(path, datadir.NearestExisting(neighbour.WAL())) {
			need += logReserve
		}
		if need > 0 {
			r.Size, r.owners = r.Size+need, append(r.owners, neighbour.Data)
		}
	}
	return r
}

// sharesSpace reports whether writing at one path takes room from the other. The volumes
// of a btrfs or ZFS pool are devices of their own, and have only their free space in common.
func sharesSpace(a, b string) bool {
	var fileA, fileB unix.Stat_t
	var systemA, systemB unix.Statfs_t
	if unix.Stat(a, &fileA) != nil || unix.Stat(b, &fileB) != nil || unix.Statfs(a, &systemA) != nil || unix.Statfs(b, &systemB) != nil {
		return false
	}
	freeA, _ := datadir.Free(a)
	freeB, _ := datadir.Free(b)
	return fileA.Dev == fileB.Dev || systemA.Type == systemB.Type && max(freeA-freeB, freeB-freeA) < poolTolerance
}

// ReserveWriter is a writer that never uses the reserved space. It checks before each write, so the total size need not be known.
type ReserveWriter struct {
	w       io.Writer
	reserve Reserve
	Free    func() (api.Size, error)
	advice  string
}

// NewReserveWriter guards a writer to a file in dir.
func NewReserveWriter(w io.Writer, dir string, neighbours []datadir.Dir, quota api.Size, advice string) ReserveWriter {
	return ReserveWriter{w: w, reserve: ReserveAt(dir, neighbours, quota), Free: func() (api.Size, error) { return datadir.Free(dir) }, advice: advice}
}

func (k ReserveWriter) Write(p []byte) (int, error) {
	if err := k.CheckRoom(api.Size(len(p))); err != nil {
		return 0, err
	}
	return k.w.Write(p)
}

func (k ReserveWriter) CheckRoom(size api.Size) error {
	if k.reserve.Size == 0 {
		return nil
	}
	free, err := k.Free()
	if err == nil && free < k.reserve.Size+size {
		err = k.reserve.Refusal(free, k.reserve.String(), k.advice)
	}
	return err
}

func (r Reserve) String() string {
	return fmt.Sprintf("etcd in %s needs %s of it to grow and defragment", strings.Join(r.owners, " and "), r.Size)
}

// Refusal says why the free space cannot be used. It adds to the advice the data that is set aside on the same disk.
func (r Reserve) Refusal(free api.Size, why, advice string) error {
	for _, neighbour := range r.neighbours {
		advice = neighbour.SetAsideRoomOn(r.path).Cure(advice)
	}
	return fmt.Errorf("the disk has %s free, and %s; %s", free, why, advice)
}

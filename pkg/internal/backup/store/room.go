package store

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

// logReserve is four more segments of a member's WAL.
const logReserve = 256 * api.MiB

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
		if size := api.Size(db.Size()); datadir.SharesSpace(path, neighbour.DB()) {
			grown := 2 * size
			if quota > 0 {
				grown = max(min(grown, quota), size)
			}
			need += (grown - size) + grown
		}
		if datadir.SharesSpace(path, neighbour.WAL()) {
			need += logReserve
		}
		if need > 0 {
			r.Size, r.owners = r.Size+need, append(r.owners, neighbour.Data)
		}
	}
	return r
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

package dbfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/coreos/go-semver/semver"
	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Contents is what a verified snapshot holds.
type Contents struct {
	Revision int64 `json:"revision"`
	// Keys counts those that exist at Revision.
	Keys int `json:"keys"`
	// Size is that of the plain snapshot.
	Size int64 `json:"sizeBytes"`
	// LiveSize estimates the size after a compaction and a defragmentation.
	LiveSize api.Size `json:"-"`
	// Origin comes from the database. Without one, Cluster comes from the file's name, as Taken does, if Save gave that name.
	Origin  state.Origin `json:"origin,omitzero"`
	Taken   time.Time    `json:"taken,omitzero"`
	Cluster string       `json:"cluster,omitempty"`
	// Replayed is set if the archive's changes have been applied to it.
	Replayed *Replayed `json:"replayed,omitempty"`
	// HashProblem is set only if the hash check was skipped, and would have failed.
	HashProblem HashProblem `json:"hashProblem,omitempty"`

	// These would keep a cluster from serving, and a restore clears them.
	AuthEnabled bool `json:"authEnabled,omitempty"`
	Downgrading bool `json:"downgrading,omitempty"`
	Alarmed     bool `json:"alarmed,omitempty"`
}

// Inspect reads every part of a plain snapshot that etcd would read. The hash does not reveal damage from before it was computed.
func Inspect(file *os.File, size int64) (Contents, error) {
	s := newRecordChecker()
	err := Map(file, size, s.read)
	if errors.Is(err, errUnmappable) {
		return Contents{}, fmt.Errorf("%w; copy it to a local disk", err)
	}
	// A newer etcd's records may look like damage.
	if ours := semver.New(fault.EtcdVersion()); (semver.Version{Major: ours.Major, Minor: ours.Minor}).LessThan(s.version) {
		return Contents{}, fail.Invalid.Errorf("it holds data of etcd %d.%d, which this etcdpivot's etcd %s cannot open; use a newer etcdpivot, or downgrade that cluster and take another snapshot",
			s.version.Major, s.version.Minor, ours)
	}
	if s.stamp.Format > stampFormat {
		return Contents{}, fail.Invalid.Errorf("it records its origin in format %d, and this etcdpivot reads up to %d; run the newer etcdpivot that wrote it", s.stamp.Format, stampFormat)
	}
	if err != nil {
		return Contents{}, damaged(err)
	}
	s.Size = size
	return s.Contents, nil
}

func damaged(err error) error {
	return fmt.Errorf("its database is damaged or not etcd's (%w); use another snapshot", err)
}

var errUnmappable = errors.New("it cannot be mapped into memory")

// Map calls read with the start of a file. The bytes are valid only in that goroutine, until read returns.
// A memory fault, caused by a truncated file or a failing disk, becomes an error.
func Map(file *os.File, size int64, read func(data []byte) error) (err error) {
	if size == 0 {
		return read(nil)
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("%w (%w)", errUnmappable, err)
	}
	defer func() { _ = unix.Munmap(data) }()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = errors.New("a page cannot be read from the disk")
		default:
			panic(cause)
		}
	}()
	return read(data)
}

// NameAfter fills in what only a file's name says.
func (c *Contents) NameAfter(name string) {
	if named, ok := catalog.ParseName(name); ok {
		c.Taken, c.Cluster = named.Taken, cmp.Or(c.Origin.Cluster, named.Cluster)
	}
}

// Replayed says how far a snapshot has been taken through the archive.
type Replayed struct {
	// Time is one by which the last change had been made.
	Time time.Time `json:"time"`
	// Confirmed is the revision at which the replay matched a hash of the live cluster. It is 0 if the archive has none that late.
	Confirmed int64 `json:"confirmedRevision,omitempty"`
}

// Package datadir inspects and verifies a member's data directory for the agent, and sets data aside. Only Erase
// deletes data that etcd would read.
package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	etcddir "go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// MinFree is the room that etcd needs to start: the WAL segment in use and the next, preallocated.
const MinFree = 128 * api.MiB

// Dir is where a member keeps its data.
type Dir struct {
	Data string `json:"data"`
	// WALRoot, if set, holds the WAL.
	WALRoot string `json:"walRoot,omitempty"`
}

// Of returns a host's directory. A dataDir that is not empty overrides the config's.
func Of(cfg *api.Cluster, host, dataDir string) Dir {
	volume := cfg.VolumeOf(host)
	return Dir{Data: cmp.Or(dataDir, volume.DataDir), WALRoot: volume.WALDir}
}

// WAL is the WAL's directory. etcd creates it by a rename, so it is a subdirectory of WALRoot, which may be a mount point.
func (d Dir) WAL() string {
	if d.WALRoot != "" {
		return filepath.Join(d.WALRoot, "wal")
	}
	return etcddir.ToWALDir(d.Data)
}

// DB is the database file.
func (d Dir) DB() string { return etcddir.ToBackendFileName(d.Data) }

// StateCopy is stored among etcd's own files, so that it is set aside, moved and lost together with the data that it describes.
func (d Dir) StateCopy() state.File[state.HostStateCopy] {
	return state.File[state.HostStateCopy](filepath.Join(etcddir.ToMemberDir(d.Data), "etcdpivot.json"))
}

// Roots lists the directories that may be mount points.
func (d Dir) Roots() []string {
	if d.WALRoot != "" {
		return []string{d.Data, d.WALRoot}
	}
	return []string{d.Data}
}

// Inspect looks at the directory without changing it. Only what is cheap is checked: see Verify.
func (d Dir) Inspect() host.Data {
	c := host.Data{Path: d.Data, State: host.Unusable}
	if err := d.usable(); err != nil {
		c.Problem = err.Error()
		return c
	}
	dbErr := openable(d.DB())
	segments, walErr := d.segments()
	// A file that cannot be opened may be intact, so this is a problem for the operator and not corruption.
	for _, err := range []error{dbErr, walErr, openable(segments...)} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.Problem = err.Error() + "; check its owner and its disk"
			return c
		}
	}
	c.State = host.Corrupt
	switch {
	case len(segments) == 0 && dbErr != nil:
		// Whatever else is there, such as lost+found, is not etcd's and is left alone.
		c.State = host.Empty
	case len(segments) == 0:
		c.Problem = "it has a database but no log in " + d.WAL()
	default:
		switch err := readOwner(&c, segments[0]); {
		case IsSystemError(err):
			c.State, c.Problem = host.Unusable, err.Error()+"; check its disk"
		case err != nil:
			c.Problem = fmt.Sprintf("%s is unreadable: %v", segments[0], err)
		case dbErr != nil:
			c.Problem = "it has a log but no database"
		default:
			c.State = host.Intact
		}
	}
	return c
}

// openable opens files as etcd will, and writes nothing.
func openable(paths ...string) error {
	for _, path := range paths {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		_ = f.Close()
	}
	return nil
}

func (d Dir) segments() ([]string, error) {
	names, err := fileutil.ReadDir(d.WAL(), fileutil.WithExt(".wal"))
	for i := range names {
		names[i] = filepath.Join(d.WAL(), names[i])
	}
	return names, err
}

// readOwner reads the IDs at the head of a WAL segment.
func readOwner(c *host.Data, segment string) error {
	f, err := os.Open(segment)
	if err != nil {
		return err
	}
	defer f.Close()
	decoder := wal.NewDecoder(fileutil.NewFileReader(f))
	for {
		var record walpb.Record
		if err := decoder.Decode(&record); err != nil {
			return err
		}
		switch record.GetType() {
		case wal.CrcType:
			decoder.UpdateCRC(record.GetCrc())
		case wal.MetadataType:
			var owner etcdserverpb.Metadata
			err := proto.Unmarshal(record.GetData(), &owner)
			c.Cluster, c.Member = api.ID(owner.GetClusterID()), api.ID(owner.GetNodeID())
			return err
		}
	}
}

func (d Dir) usable() error {
	for _, root := range d.Roots() {
		existing := NearestExisting(root)
		if info, err := os.Stat(existing); err == nil && !info.IsDir() {
			return fmt.Errorf("%s is not a directory; move it, or choose another place", existing)
		}
		switch err := unix.Access(existing, unix.W_OK); {
		case errors.Is(err, syscall.EROFS):
			return fmt.Errorf("%s is on a read-only file system; check the disk, and mount it read-write", existing)
		case err != nil:
			return fmt.Errorf("%s cannot be written (%w); give it to the user that runs etcdpivot", existing, err)
		}
	}
	if err := d.roomToStart(); err != nil {
		return err
	}
	return d.CheckUnlocked()
}

// CheckUnlocked fails while an etcd has the database open. Another would wait for that lock forever, without a message.
func (d Dir) CheckUnlocked() error {
	db, err := os.Open(d.DB())
	if err != nil {
		return nil // Inspect reports on a database that cannot be opened.
	}
	defer db.Close()
	if err := unix.Flock(int(db.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("%s is locked by another process; stop the etcd or etcdpivot that uses it", d.DB())
	}
	return nil
}

func (d Dir) roomToStart() error {
	for _, root := range d.Roots() {
		need := MinFree
		if segments, _ := d.segments(); len(segments) > 0 || d.WALRoot != "" && root == d.Data {
			// The WAL is already allocated, or is on another disk. A member that ran must be able to run again.
			need = api.MiB
		}
		if free, err := Free(root); err == nil && free < need {
			return fmt.Errorf("the disk of %s is full: %s free, and %s are needed to start; %s", root, free, need, d.SetAsideRoomOn(root).Cure("make room"))
		}
	}
	return nil
}

// Free returns the space left on the file system that holds path, or will.
func Free(path string) (api.Size, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(NearestExisting(path), &stat); err != nil {
		return 0, err
	}
	return available(&stat), nil
}

// NearestExisting returns path, or its closest ancestor that exists.
func NearestExisting(path string) string {
	for {
		if _, err := os.Lstat(path); err == nil || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

func available(stat *unix.Statfs_t) api.Size {
	// Elastic file systems claim exbibytes.
	unit := max(blockUnit(stat), 1)
	return api.Size(min(stat.Bavail, 1<<52/unit) * unit)
}

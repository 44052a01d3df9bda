package swap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// place is where one side keeps the member's data, and who owns it there.
type place struct {
	// root is the data directory. wal is empty if the WAL is inside it.
	root, wal string
	uid, gid  int
	stock     bool
}

// ourPlace belongs to root, because the node runs without the capability to open other users' files.
func ourPlace(dir datadir.Dir) place {
	p := place{root: filepath.Clean(dir.Data)}
	if dir.WALRoot != "" {
		p.wal = dir.WAL()
	}
	return p
}

func stockPlace(host state.StockHost) place {
	p := place{root: filepath.Clean(host.Etcd.Flags.Get("data-dir")), uid: host.UID, gid: host.GID, stock: true}
	if wal := host.Etcd.Flags.Get("wal-dir"); wal != "" {
		p.wal = filepath.Clean(wal)
	}
	return p
}

func (p place) dir() datadir.Dir { return datadir.Dir{Data: p.root} }

// parts lists the directories that move.
func (p place) parts() []string {
	if p.wal != "" {
		return []string{filepath.Join(p.root, "member"), p.wal}
	}
	return []string{filepath.Join(p.root, "member")}
}

// errOtherFileSystem is in the error of a move that would be a copy.
var errOtherFileSystem = errors.New("on another file system")

// checkMove says why the data cannot be renamed from p to the other place.
func (p place) checkMove(to place) error {
	if _, err := os.Stat(p.dir().DB()); err != nil {
		return fail.Unsafe.Errorf("the member's data is not in %s (%w); give etcd an absolute --data-dir on the host, or swap it by hand as docs/install/adopt.md says", p.root, err)
	}
	if len(p.parts()) != len(to.parts()) {
		return fail.Unsafe.Errorf("only one of stock etcd's --wal-dir and the config's storage.walDir is set; set both, or neither")
	}
	for i, from := range p.parts() {
		target := to.parts()[i]
		// The kernel compares the two mounts before it looks for the file.
		probe := syscall.Rename(filepath.Join(from, ".absent"), filepath.Join(datadir.NearestExisting(filepath.Dir(target)), ".absent"))
		switch {
		case from == target:
		case errors.Is(probe, syscall.EXDEV):
			return fail.Unsafe.Errorf("%s is %w than %s, and the data is never copied", filepath.Dir(target), errOtherFileSystem, from)
		case isDir(target):
			return fail.Unsafe.Errorf("%s holds other data; move it away", target)
		}
	}
	return nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// moveTo renames what is still here, and gives all of it to the other place's owner.
func (p place) moveTo(ctx context.Context, to place) error {
	for i, from := range p.parts() {
		if target := to.parts()[i]; from != target && isDir(from) {
			if err := wake.Until(ctx, service.PollInterval, p.dir().CheckUnlocked); err != nil {
				return err
			}
			if err := moveDir(from, target); err != nil {
				return err
			}
			fault.Point("swap-renamed")
		}
	}
	owned := []string{to.root}
	switch {
	case to.stock:
		// etcdpivot's copy of its state would outlive the cluster that it describes.
		if err := os.RemoveAll(string(to.dir().StateCopy())); err != nil {
			return err
		}
	case p.root != to.root:
		// Started again by mistake, stock etcd would found an empty cluster here. It cannot while a file has its directory's name.
		note := fmt.Sprintf("etcdpivot has moved this member's data to %s.\n", to.root)
		if err := atomicfile.Write(p.parts()[0], []byte(note), atomicfile.Public); err != nil {
			return err
		}
		if rest, _ := filepath.Rel(p.root, to.root); filepath.IsLocal(rest) {
			owned = append(owned, p.root)
		}
	}
	return to.own(owned)
}

func moveDir(from, to string) error {
	if info, err := os.Lstat(to); err == nil && info.Mode().IsRegular() {
		// This is the note that an earlier move left.
		if err := os.Remove(to); err != nil {
			return err
		}
	}
	if err := atomicfile.MkdirAll(filepath.Dir(to), atomicfile.Secret); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(atomicfile.SyncDir(filepath.Dir(to)), atomicfile.SyncDir(filepath.Dir(from)))
}

// own gives the data and those directories to the place's owner.
func (p place) own(dirs []string) error {
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, os.Chown(dir, p.uid, p.gid))
	}
	for _, part := range p.parts() {
		errs = append(errs, filepath.WalkDir(part, func(path string, _ fs.DirEntry, err error) error {
			if err == nil {
				err = os.Lchown(path, p.uid, p.gid)
			}
			// In a rerun the member may be running already, and deleting old files.
			if errors.Is(err, fs.ErrNotExist) && path != part {
				return nil
			}
			return err
		}))
	}
	return errors.Join(errs...)
}

func ownerOf(path string) (uid, gid int, err error) {
	var stat syscall.Stat_t
	err = syscall.Stat(path, &stat)
	return int(stat.Uid), int(stat.Gid), err
}

package datadir

import (
	"cmp"
	"golang.org/x/sys/unix"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// blockSize is the unit in which the kernel counts what a file takes.
	blockSize = 512
	// poolTolerance is how much may be written to a storage pool between reading the free space of two of its volumes.
	poolTolerance = 16 * api.MiB
)

// SetAsideRoom measures everything that has been set aside.
func (d Dir) SetAsideRoom() state.SetAside { return measureSetAside(d.Roots()) }

// SetAsideRoomOn measures what has been set aside on the disk of that root.
func (d Dir) SetAsideRoomOn(root string) state.SetAside {
	return measureSetAside(slices.DeleteFunc(d.Roots(), func(other string) bool { return !SharesSpace(root, other) }))
}

func measureSetAside(roots []string) (s state.SetAside) {
	for _, root := range roots {
		entries, _ := os.ReadDir(filepath.Join(root, SetAsideDir))
		for _, entry := range entries {
			path := filepath.Join(root, SetAsideDir, entry.Name())
			s.Paths, s.Size = append(s.Paths, path), s.Size+allocated(path)
		}
	}
	return s
}

// allocated counts blocks and not lengths, because a database has holes. It leaves out what it cannot read.
func allocated(root string) (size api.Size) {
	_ = filepath.Walk(root, func(_ string, info fs.FileInfo, _ error) error {
		if info != nil {
			size += api.Size(info.Sys().(*syscall.Stat_t).Blocks) * blockSize
		}
		return nil
	})
	return size
}

// SharesSpace reports whether writing at one path takes room from the other. Neither needs to exist yet.
// The volumes of a btrfs or ZFS pool are devices of their own, and have only their free space in common.
func SharesSpace(a, b string) bool {
	a, b = NearestExisting(a), NearestExisting(b)
	var fileA, fileB unix.Stat_t
	var systemA, systemB unix.Statfs_t
	if cmp.Or(unix.Stat(a, &fileA), unix.Stat(b, &fileB), unix.Statfs(a, &systemA), unix.Statfs(b, &systemB)) != nil {
		return false
	}
	freeA, freeB := available(&systemA), available(&systemB)
	return fileA.Dev == fileB.Dev || systemA.Type == systemB.Type && max(freeA-freeB, freeB-freeA) < poolTolerance
}

package datadir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// blockSize is the unit in which the kernel counts what a file takes.
const blockSize = 512

// SetAsideRoom measures everything that has been set aside.
func (d Dir) SetAsideRoom() state.SetAside { return measureSetAside(d.Roots()) }

// SetAsideRoomOn measures what has been set aside on the disk of that root.
func (d Dir) SetAsideRoomOn(root string) state.SetAside {
	return measureSetAside(slices.DeleteFunc(d.Roots(), func(other string) bool { return !sameDisk(root, other) }))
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

func sameDisk(a, b string) bool {
	var statA, statB syscall.Stat_t
	return syscall.Stat(NearestExisting(a), &statA) == nil && syscall.Stat(NearestExisting(b), &statB) == nil && statA.Dev == statB.Dev
}

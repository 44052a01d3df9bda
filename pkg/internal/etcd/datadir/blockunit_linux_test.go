package datadir

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// virtiofs and other FUSE file systems report a transfer size of 1 MiB beside blocks of 4 KiB.
func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	if got := available(&unix.Statfs_t{Bavail: 256, Bsize: 1 << 20, Frsize: 4096}); got != api.MiB {
		t.Errorf("256 blocks of 4 KiB are %s", got)
	}
}

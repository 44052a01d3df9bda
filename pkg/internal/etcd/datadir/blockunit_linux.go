package datadir

import (
	"os"

	"golang.org/x/sys/unix"
)

// blockUnit is the unit of the block counts. On Linux, Bsize is only the best size for a transfer.
func blockUnit(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }

func punchHole(f *os.File, offset, length int64) error {
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
}

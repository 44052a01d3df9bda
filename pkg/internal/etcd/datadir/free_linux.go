package datadir

import "golang.org/x/sys/unix"

// blockUnit is the unit of the block counts. On Linux, Bsize is only the best size for a transfer.
func blockUnit(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }

//go:build !linux

package datadir

import "golang.org/x/sys/unix"

func blockUnit(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }

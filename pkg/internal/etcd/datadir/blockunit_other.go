//go:build !linux

package datadir

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func blockUnit(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }

func punchHole(*os.File, int64, int64) error { return errors.ErrUnsupported }

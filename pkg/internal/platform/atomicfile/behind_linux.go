package atomicfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriting is only a hint: the final sync reports any failure.
func startWriting(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

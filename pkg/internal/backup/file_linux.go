package backup

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// dropCache makes the next read come from the disk.
func dropCache(file *os.File) {
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_SEQUENTIAL)
}

// startWriting is only a hint: the final sync reports any failure.
func startWriting(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

func pathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

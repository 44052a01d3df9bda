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

func pathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

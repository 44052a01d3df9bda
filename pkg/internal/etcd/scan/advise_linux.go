package scan

import (
	"os"

	"golang.org/x/sys/unix"
)

func willNeed(file *os.File, at, length int64) {
	_ = unix.Fadvise(int(file.Fd()), at, length, unix.FADV_WILLNEED)
}

package memory

import (
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/procfs"
)

// CacheRoom returns how much of a file this process can read and still find in the page cache.
func CacheRoom() int64 {
	room := int64(math.MaxInt64)
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return room
	}
	if info, err := proc.Meminfo(); err == nil && info.MemAvailableBytes != nil {
		room = int64(*info.MemAvailableBytes)
	}
	if limit, err := memlimit.FromCgroup(); err == nil {
		self, _ := proc.Self()
		status, _ := self.NewStatus()
		room = min(room, int64(limit)-int64(status.RssAnon))
	}
	// The rest is for the other processes, and for the files that they and this one write.
	return room / 4 * 3
}

package server

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/memory"
)

// sideJobNiceness leaves a side job a tenth of a core that it shares with the member. Linux derives the priority on disk
// from it. The idle classes would starve a backup, which holds a read of the member's database open until it ends.
const sideJobNiceness = 10

// takeShare sets what this process may take of its pod or unit. A repair runs in place of the member, and gets as much.
func takeShare() {
	if os.Getenv(process.SideJobVar) == "" {
		memory.Confine(memory.Member)
		return
	}
	memory.Confine(memory.SideJob)
	lowerPriority()
}

// lowerPriority visits every thread, because each has its own priority. A new one inherits that of its maker.
func lowerPriority() {
	// The system call returns 20 minus the niceness.
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	if err != nil {
		return
	}
	lowered := map[int]bool{}
	for found := true; found; {
		found = false
		threads, _ := os.ReadDir("/proc/self/task")
		for _, thread := range threads {
			if id, err := strconv.Atoi(thread.Name()); err == nil && !lowered[id] {
				lowered[id], found = true, true
				_ = unix.Setpriority(unix.PRIO_PROCESS, id, 20-priority+sideJobNiceness)
			}
		}
	}
}

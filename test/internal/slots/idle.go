package slots

import (
	"time"

	"github.com/prometheus/procfs"
)

const (
	// idleWindow is longer than the pauses of a busy cluster, and than it takes a new one to show its load.
	idleWindow = 2 * time.Second
	// idleShare is how much of the cores must have gone unused. A cluster takes less than that on average.
	idleShare = 0.3
)

// watchCores returns a function that reports whether the cores were idle in a window that it has just ended.
// Its first call only begins a window, so that the test that started last is always counted.
func watchCores() func() bool {
	var began time.Time
	var before procfs.CPUStat
	return func() bool {
		if time.Since(began) < idleWindow {
			return false
		}
		now, err := readCores()
		idle := err == nil && !began.IsZero() && unusedShare(before, now) >= idleShare
		began, before = time.Now(), now
		return idle
	}
}

func readCores() (procfs.CPUStat, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return procfs.CPUStat{}, err
	}
	stat, err := proc.Stat()
	return stat.CPUTotal, err
}

// unusedShare counts work at a low priority as unused, because it yields to the tests.
func unusedShare(before, after procfs.CPUStat) float64 {
	unused := func(s procfs.CPUStat) float64 { return s.Idle + s.Nice }
	all := func(s procfs.CPUStat) float64 {
		return unused(s) + s.User + s.System + s.Iowait + s.IRQ + s.SoftIRQ + s.Steal
	}
	return (unused(after) - unused(before)) / (all(after) - all(before))
}

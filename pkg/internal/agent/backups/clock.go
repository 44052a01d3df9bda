package backups

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// clockSlack is how far the host's clock may be from the others' and still count as right.
const clockSlack = 2 * time.Second

// clock dates the backups by the median of the nodes' clocks, so that one wrong clock misdates nothing.
type clock struct {
	mu     sync.Mutex
	others map[string]reading
}

// reading is another node's wall time, at a moment of this host's monotonic clock. So it outlasts a step of this host's wall clock.
type reading struct{ theirs, at time.Time }

// note takes new readings. It keeps the last of a node that is silent, and forgets that of a node that has left.
func (c *clock) note(readings map[string]reading, stays func(host string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.others == nil {
		c.others = map[string]reading{}
	}
	maps.Copy(c.others, readings)
	maps.DeleteFunc(c.others, func(host string, _ reading) bool { return !stays(host) })
}

// offset is what the host's clock lacks. Of two clocks in the middle, it takes the one that is nearer to its own.
func (c *clock) offset() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	offsets := []time.Duration{0}
	for _, r := range c.others {
		offsets = append(offsets, r.theirs.Add(time.Since(r.at)).Sub(fault.Now().Round(0)))
	}
	slices.Sort(offsets)
	median := offsets[len(offsets)/2]
	if lower := offsets[(len(offsets)-1)/2]; lower.Abs() < median.Abs() {
		median = lower
	}
	if median.Abs() < clockSlack {
		return 0
	}
	return median
}

// compared reports whether the host has asked the others for their time.
func (c *clock) compared() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.others != nil
}

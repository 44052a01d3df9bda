// Package pace decides whether a member is slow: whether its disk or its links are much slower than those of its peers.
// Such a member still sends heartbeats, so raft never replaces it.
package pace

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// Interval is how often a member takes a sample.
	Interval = time.Second
	// window is how many samples are compared, and maxAge how old they may be. An idle member has no samples of its disk.
	window, maxAge = 12, time.Minute
	// ratio is how much slower than its peers a member must be.
	ratio = 5
	// A verdict outlasts its cause by minHold. That doubles at each relapse, so that a member which is slow only while it leads is left alone.
	minHold, maxHold = 30 * time.Second, time.Hour
)

// Sample is one interval's mean of each wait. Zero means that there was none.
type Sample struct{ Log, Database, Links time.Duration }

type measure struct {
	name    string
	sample  func(Sample) time.Duration
	latency func(*state.Pace) *state.Latency
}

var measures = []measure{
	{"its disk is slow: syncing the log", func(s Sample) time.Duration { return s.Log }, func(p *state.Pace) *state.Latency { return &p.Log }},
	{"its disk is slow: committing the database", func(s Sample) time.Duration { return s.Database }, func(p *state.Pace) *state.Latency { return &p.Database }},
	{"its links are slow: reaching a quorum", func(s Sample) time.Duration { return s.Links }, func(p *state.Pace) *state.Latency { return &p.Links }},
}

// Tracker holds one member's samples and its verdict on itself.
type Tracker struct {
	// floor is the wait below which no difference matters.
	floor time.Duration

	mu      sync.Mutex
	samples []Sample
	cause   string
	slowAt  time.Time
	hold    time.Duration
}

// NewTracker returns a Tracker that ignores waits below floor.
func NewTracker(floor time.Duration) *Tracker { return &Tracker{floor: floor} }

// Add takes the latest sample, and compares the member with the other voters that have answered. Quorum is that of all voters.
func (t *Tracker) Add(sample Sample, peers []state.Pace, quorum int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples = append(t.samples[max(len(t.samples)+1-int(maxAge/Interval), 0):], sample)
	switch cause := t.compare(peers, quorum); {
	case cause == "" && time.Since(t.slowAt) >= t.hold:
		t.cause = ""
	case cause == "":
	case t.cause != "":
		t.slowAt = time.Now()
	case time.Since(t.slowAt) < 2*maxHold:
		t.cause, t.slowAt, t.hold = cause, time.Now(), min(2*t.hold, maxHold)
	default:
		t.cause, t.slowAt, t.hold = cause, time.Now(), minHold
	}
}

// compare sets the member's lower quartile against its peers' upper ones. So when all turn slow, or fast again,
// it does not matter who notices first.
func (t *Tracker) compare(peers []state.Pace, quorum int) (cause string) {
	own := t.recent()
	for _, m := range measures {
		var faster []time.Duration
		mine := m.latency(&own).Low
		for _, peer := range peers {
			if theirs := m.latency(&peer).High; theirs > 0 && ratio*theirs < mine {
				faster = append(faster, theirs)
			}
		}
		// The cluster gains only if a quorum can do without this member.
		if mine >= t.floor && len(faster) >= quorum {
			return fmt.Sprintf("%s takes %s, and its peers need %s", m.name, mine.Round(time.Millisecond), slices.Max(faster).Round(100*time.Microsecond))
		}
	}
	return ""
}

func (t *Tracker) recent() (pace state.Pace) {
	for _, m := range measures {
		var waits []time.Duration
		for _, s := range slices.Backward(t.samples) {
			if wait := m.sample(s); wait > 0 && len(waits) < window {
				waits = append(waits, wait)
			}
		}
		slices.Sort(waits)
		if len(waits) == window {
			*m.latency(&pace) = state.Latency{Low: waits[window/4], High: waits[window-1-window/4]}
		}
	}
	return pace
}

// Recent is what the member tells its peers.
func (t *Tracker) Recent() state.Pace {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.recent()
}

// WhySlow says why the member is slow, or is empty.
func (t *Tracker) WhySlow() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cause
}

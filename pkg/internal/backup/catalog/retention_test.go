package catalog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// life is a cluster with a random history. Its store is pruned after each snapshot.
type life struct {
	*testing.T
	store
	r      *rand.Rand
	policy Policy
	// now is the true time, and skew what the cluster's clock adds to it.
	now      time.Time
	skew     time.Duration
	origin   state.Origin
	revision int64
	// written is every segment, and scheduled every snapshot that the schedule took.
	written   []written
	scheduled []Snapshot
	foreign   []string
	// jumps are the true times at which the clock jumped.
	jumps []time.Time
}

type written struct {
	at time.Time
	position
}

const tick = 10 * time.Minute

func (l *life) clock() time.Time {
	l.now = l.now.Add(time.Millisecond)
	return l.now.Add(l.skew)
}

func (l *life) save(reason Reason) {
	s := l.snapshot(l.origin, reason, l.revision, l.clock(), l.policy.Window > 0 && reason != Manual)
	if reason == Schedule {
		l.scheduled = append(l.scheduled, s)
	}
	l.remove(l.read(l.clock()).Of(1).Surplus(l.policy))
}

func (l *life) pass() {
	l.now, l.revision = l.now.Add(tick), l.revision+10
	if l.policy.Window > 0 {
		l.segment(l.origin, l.revision-9, l.revision, l.clock())
		l.written = append(l.written, written{l.now, position{l.origin.Timeline, l.revision}})
	}
}

// mishap is anything but the passing of time.
func (l *life) mishap(wrongClocks bool) {
	switch l.r.IntN(7) {
	case 0:
		for range l.r.IntN(12) {
			l.revision += 5
			l.save(Event)
			l.pass()
		}
	case 1:
		for range l.r.IntN(8) {
			l.save(Manual)
		}
	case 2:
		l.origin.ID, l.revision = l.origin.ID+1, l.revision+1e9
		l.save(Event)
	case 3:
		l.origin.Timeline, l.revision = l.origin.Timeline+1, max(l.revision-l.r.Int64N(500), 1)
		l.save(Event)
	case 4:
		other := l.snapshot(originOf(7, 7, 0), Schedule, 1, l.clock().Add(-time.Duration(l.r.IntN(900))*time.Hour), false)
		l.foreign = append(l.foreign, other.Name)
	case 5:
		// All nodes are off for a while.
		l.now = l.now.Add(time.Duration(l.r.IntN(200)) * time.Hour)
	case 6:
		if wrongClocks {
			l.skew, l.jumps = []time.Duration{0, 0, 11 * time.Hour, -11 * time.Hour, 365 * day, -365 * day}[l.r.IntN(6)], append(l.jumps, l.now)
		}
	}
}

func (l *life) check(wrongClocks bool) {
	c := l.read(l.clock())
	has := func(name string) bool {
		return slices.ContainsFunc(c.Snapshots, func(s Snapshot) bool { return s.Name == name })
	}
	for _, name := range l.foreign {
		if !has(name) {
			l.Fatalf("another cluster's %s is gone", name)
		}
	}
	own := c.Of(1)
	if again := own.Surplus(l.policy); len(again.Snapshots)+len(again.Segments) > 0 {
		l.Fatalf("a second pass prunes %v", again.Files())
	}
	days, weeks := map[string]bool{}, map[string]bool{}
	for age := range l.scheduled {
		s := l.scheduled[len(l.scheduled)-1-age]
		year, number := s.Taken.ISOWeek()
		inDay, inWeek := s.Taken.Format(time.DateOnly), fmt.Sprint(year, number)
		promised := age < l.policy.Keep || !wrongClocks && (!days[inDay] && len(days) < l.policy.Daily || !weeks[inWeek] && len(weeks) < l.policy.Weekly)
		if days[inDay], weeks[inWeek] = true, true; promised && !has(s.Name) {
			l.Fatalf("%s is gone, %d scheduled snapshots before the newest", s.Name, age)
		}
	}
	window := l.policy.Window
	for _, at := range l.jumps {
		if l.now.Sub(at) < l.policy.Window {
			window -= l.policy.Interval + longestStep
		}
	}
	chains := own.Chains()
	for _, w := range l.written {
		reaches := func(c Chain) bool { return c.Base.start().compare(w.position) <= 0 && c.end().compare(w.position) >= 0 }
		if l.now.Sub(w.at) <= window && !slices.ContainsFunc(chains, reaches) {
			l.Fatalf("%+v cannot be restored after %s, with a window of %s", w.position, l.now.Sub(w.at), l.policy.Window)
		}
	}
	// The archive reaches back to a scheduled snapshot, and each of its segments may follow a gap.
	segments := int(l.policy.Window/tick) + (l.policy.Keep+1)*(scheduleTicks*12+1)
	if most := 2*(3*l.policy.Keep+l.policy.Daily+l.policy.Weekly) + len(own.Segments); len(own.Snapshots) > most || !wrongClocks && len(own.Segments) > segments {
		l.Fatalf("the store has grown to %d snapshots and %d segments", len(own.Snapshots), len(own.Segments))
	}
}

const scheduleTicks = 36

func TestRetentionKeepsItsPromisesInRandomHistories(t *testing.T) {
	for seed := range uint64(48) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			r, wrongClocks := rand.New(rand.NewPCG(seed, 1)), seed%3 == 0
			l := &life{T: t, r: r, now: epoch, origin: originOf(1, 1, 0), revision: 1}
			l.policy = Policy{For: Schedule, Keep: 1 + r.IntN(4), Daily: r.IntN(8), Weekly: r.IntN(5), Interval: time.Second}
			l.policy.Window = time.Duration(seed%2) * time.Duration(1+r.IntN(30)) * time.Hour
			for range 60 {
				l.save(Schedule)
				l.check(wrongClocks)
				for range scheduleTicks {
					if l.pass(); r.IntN(40) == 0 {
						l.mishap(wrongClocks)
					}
				}
			}
		})
	}
}

// weekOfSnapshots has one of 100 bytes every six hours, as the default policy leaves them.
func weekOfSnapshots(t *testing.T, window time.Duration) *life {
	var cfg api.Cluster
	cfg.Default()
	l := &life{T: t, policy: PolicyOf(cfg.Backup), now: epoch, origin: originOf(1, 1, 0), revision: 1}
	l.policy.Window = window
	for range 7 * 4 {
		l.save(Schedule)
		for range scheduleTicks {
			l.pass()
		}
	}
	return l
}

func TestWhatWasDeletedOnFridayCanBeRestoredOnMonday(t *testing.T) {
	l := weekOfSnapshots(t, 0)
	friday := epoch.Add(4*day + 10*time.Hour)
	if route, err := l.read(l.now).RouteTo(Point{Time: friday}); err != nil || friday.Sub(route.Snapshot.Taken) > day {
		t.Errorf("it takes %s (%v)", route.Snapshot.Name, err)
	}
}

func TestOneDayAndOneWeekKeepNothingBesideTheNewest(t *testing.T) {
	l := weekOfSnapshots(t, 0)
	l.policy.Daily, l.policy.Weekly = 1, 1
	l.save(Schedule)
	if kept := l.read(l.now).Snapshots; len(kept) != l.policy.Keep || kept[0].Name != l.scheduled[len(l.scheduled)-l.policy.Keep].Name {
		t.Errorf("it keeps %v", kept)
	}
}

func TestEachPrunerLeavesTheOthersTheirSnapshots(t *testing.T) {
	l := weekOfSnapshots(t, 0)
	scheduled := len(l.read(l.now).Snapshots)
	for range 6 {
		l.snapshot(l.origin, Job, l.revision, l.clock(), false)
	}
	for policy, want := range map[Policy]int{l.policy: 0, {For: Job, Keep: 2}: 4, {For: Manual, Keep: 2}: scheduled + 4, {For: Manual}: 0} {
		if got := len(l.read(l.now).Surplus(policy).Snapshots); got != want {
			t.Errorf("%+v prunes %d, want %d", policy, got, want)
		}
	}
}

func TestLackOfRoomCostsTheLeastHistory(t *testing.T) {
	l := weekOfSnapshots(t, day)
	event := l.snapshot(l.origin, Event, l.revision, l.clock(), true)
	l.pass()
	l.save(Schedule)
	c := l.read(l.now)
	if doomed, early, _ := c.Shed(l.policy, 1); len(doomed.Snapshots) != 1 || doomed.Snapshots[0].Name != event.Name || early != 100 {
		t.Errorf("first it gives up %v", doomed.Files())
	}
	if doomed, _, _ := c.Shed(l.policy, 101); len(doomed.Snapshots) != 1 || len(doomed.Segments) != scheduleTicks {
		t.Errorf("next it gives up %v", doomed.Files())
	}
	doomed, _, enough := c.Shed(l.policy, c.Size()-200)
	if left := c.Without(doomed).Snapshots; !enough || len(left) != 2 || left[0].Name != c.Snapshots[0].Name || left[1].Name != c.Snapshots[len(c.Snapshots)-1].Name {
		t.Errorf("with room for two it keeps %v", left)
	}
	if doomed, _, enough := c.Shed(l.policy, c.Size()-99); enough || len(doomed.Files()) > 0 {
		t.Errorf("it gives up the newest, or others in vain: %v", doomed.Files())
	}
}

// BenchmarkThreeDaysOfArchive is the work of one pruning, and nearly that of each of the archiver's listings.
func BenchmarkThreeDaysOfArchive(b *testing.B) {
	var s store
	o, policy := originOf(1, 1, 0), Policy{For: Schedule, Keep: 4, Window: 2 * day, Interval: 2 * time.Second}
	for n := range int64(3 * day / policy.Interval) {
		if s.segment(o, n+2, n+2, second(2*n)); n%1800 == 0 {
			s.snapshot(o, Schedule, n+1, second(2*n), true)
		}
	}
	for b.Loop() {
		s.read(epoch.Add(3 * day)).Of(1).Surplus(policy)
	}
}

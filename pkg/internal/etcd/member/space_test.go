package member

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

var origin = time.Unix(0, 0)

func TestTimelineStaysSmallAndNearlyExact(t *testing.T) {
	var samples timeline
	var now time.Time
	// A revision a second, looked at every minute for a month and then every second for an hour.
	const month = 30 * 24 * 3600
	for second := int64(60); second <= month+3600; second++ {
		if second > month || second%60 == 0 {
			now = origin.Add(time.Duration(second) * time.Second)
			samples = samples.add(sample{at: now, revision: second})
		}
	}
	if len(samples) > 300 || samples[0].revision != 60 || !samples[len(samples)-1].at.Equal(now) {
		t.Fatalf("it holds %d moments from %v to %v; want 300 at most, with the first and the last", len(samples), samples[0], samples[len(samples)-1])
	}
	for age := time.Second; age < 25*24*time.Hour; age += age/7 + time.Second {
		// Too young a moment would have history dropped that was to be kept.
		if got := now.Sub(samples.before(now.Add(-age)).at); got < age || got > age+age/8+time.Second {
			t.Errorf("asked for the moment of %s ago, it gives that of %s ago", age, got)
		}
	}
}

func TestTimelineKnowsNothingBeforeItsStart(t *testing.T) {
	samples := timeline{}.add(sample{at: origin, revision: 5}).add(sample{at: origin.Add(time.Millisecond), revision: 6})
	if got := samples.before(origin.Add(-1)); got != (sample{}) {
		t.Errorf("before the first moment it gives %v", got)
	}
	if got := samples.before(origin.Add(time.Hour)).revision; got != 5 {
		t.Errorf("got revision %d; want 5, since a moment so soon after another is not kept", got)
	}
}

func TestGrowthIsThatOfTheLastHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s space
		// A burst of long ago, and then a kibibyte a second.
		for s.inUse = api.GiB; s.inUse < api.GiB+2*3600*api.KiB; {
			s.samples = s.samples.add(sample{at: time.Now(), inUse: s.inUse})
			time.Sleep(time.Minute)
			s.inUse += 60 * api.KiB
		}
		s.samples[0].inUse = 0
		var r state.MemberReport
		if s.fill(&r, time.Minute); r.Store.Growth != 1024 {
			t.Errorf("it grows by %v bytes a second", r.Store.Growth)
		}
	})
}

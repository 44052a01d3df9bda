package server

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

var origin = time.Unix(0, 0)

func TestTimelineStaysSmallAndNearlyExact(t *testing.T) {
	var past timeline
	var now time.Time
	// A revision a second, looked at every minute for a month and then every second for an hour.
	const month = 30 * 24 * 3600
	for second := int64(60); second <= month+3600; second++ {
		if second > month || second%60 == 0 {
			now = origin.Add(time.Duration(second) * time.Second)
			past = past.add(moment{at: now, revision: second})
		}
	}
	if len(past) > 300 || past[0].revision != 60 || !past[len(past)-1].at.Equal(now) {
		t.Fatalf("it holds %d moments from %v to %v; want 300 at most, with the first and the last", len(past), past[0], past[len(past)-1])
	}
	for age := time.Second; age < 25*24*time.Hour; age += age/7 + time.Second {
		// Too young a moment would have history dropped that was to be kept.
		if got := now.Sub(past.before(now.Add(-age)).at); got < age || got > age+age/8+time.Second {
			t.Errorf("asked for the moment of %s ago, it gives that of %s ago", age, got)
		}
	}
}

func TestTimelineKnowsNothingBeforeItsStart(t *testing.T) {
	past := timeline{}.add(moment{at: origin, revision: 5}).add(moment{at: origin.Add(time.Millisecond), revision: 6})
	if got := past.before(origin.Add(-1)); got != (moment{}) {
		t.Errorf("before the first moment it gives %v", got)
	}
	if got := past.before(origin.Add(time.Hour)).revision; got != 5 {
		t.Errorf("got revision %d; want 5, since a moment so soon after another is not kept", got)
	}
}

func TestGrowthIsThatOfTheLastHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s space
		// A burst of long ago, and then a kibibyte a second.
		for s.inUse = api.GiB; s.inUse < api.GiB+2*3600*api.KiB; {
			s.past = s.past.add(moment{at: time.Now(), inUse: s.inUse})
			time.Sleep(time.Minute)
			s.inUse += 60 * api.KiB
		}
		s.past[0].inUse = 0
		var r state.MemberReport
		if s.fill(&r, time.Minute); r.Store.Growth != 1024 {
			t.Errorf("it grows by %v bytes a second", r.Store.Growth)
		}
	})
}

package controller

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func TestFailedStepBacksOffAndIsThenForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f failures
		step, cause := plan.Compact{Revision: 5}, errors.New("no answer")
		for try, pause := range []time.Duration{firstPause, 2 * firstPause, 4 * firstPause} {
			if isNew := f.add(step, cause); isNew != (try == 0) || f.untilRetry(time.Hour) != pause || len(f.cooling()) != 1 {
				t.Errorf("try %d: new: %t, the next is in %s, and %v are skipped", try, isNew, f.untilRetry(time.Hour), f.cooling())
			}
			time.Sleep(pause)
		}
		if len(f.cooling()) != 0 || len(f.recent()) != 1 {
			t.Errorf("once the retry is due, %v are skipped and %v are reported", f.cooling(), f.recent())
		}
		if f.add(step, fail.NotYet.Wrap(cause)); f.untilRetry(time.Hour) != notYetPause {
			t.Errorf("a refusal that soon passes is retried in %s", f.untilRetry(time.Hour))
		}
		if f.clear(step); len(f.recent()) != 0 {
			t.Errorf("after a success, %v are reported", f.recent())
		}
	})
}

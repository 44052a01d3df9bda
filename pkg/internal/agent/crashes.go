package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// steadyAfter is how long a member must have run for its crash to count as a first one.
	steadyAfter              = 30 * time.Second
	firstBackOff, maxBackOff = 100 * time.Millisecond, 15 * time.Second
	// verifyInterval is how soon data is read through again, in case a person has mended it.
	verifyInterval = time.Minute
)

// crashes tells a passing crash from damaged data and from a fault that needs a person.
type crashes struct {
	streak     int
	verifiedAt time.Time
	damage     string
}

func (c crashes) looping() bool { return c.streak >= 2 }

// backOff restarts at once after a first crash, and ever later after each that follows.
func (l *supervisor) backOff(ctx context.Context, cause error, ran time.Duration) {
	if ran > steadyAfter {
		l.crashes = crashes{}
	}
	if cause == nil {
		// It stopped on hearing of its removal. The pause keeps that from spinning while no quorum confirms it.
		if ran < blockedPause {
			wake.Sleep(ctx, blockedPause)
		}
		return
	}
	klog.ErrorS(cause, "The member has died", "after", ran.Round(time.Millisecond))
	if l.crashes.streak++; !l.crashes.looping() {
		return
	}
	l.setPhase(state.Blocked, fmt.Sprintf("its member keeps dying (%v); read its log, and if its data is to blame, run on that host: etcdpivot set-aside %s",
		cause, l.dir().Inspect().Label()))
	wake.Sleep(ctx, min(firstBackOff<<min(l.crashes.streak-2, 10), maxBackOff))
}

// diagnose reads data through that looks intact but kills the member.
func (l *supervisor) diagnose(ctx context.Context, dir host.Data, disowned api.ID) host.Data {
	if !l.crashes.looping() || l.isSuperseded() || dir.State != host.Intact {
		return dir
	}
	if time.Since(l.crashes.verifiedAt) > verifyInterval {
		l.crashes.damage, l.crashes.verifiedAt = l.verify(ctx), time.Now()
	}
	switch {
	case l.crashes.damage != "":
		dir.State, dir.Problem = host.Corrupt, l.crashes.damage
	case disowned == dir.Label():
		dir.State, dir.Problem = host.Corrupt, "etcd dies on it, and the operator said to set it aside"
	}
	return dir
}

// verify returns the damage, or "" if there is none or the check could not be made.
func (l *supervisor) verify(ctx context.Context) string {
	if _, err := process.CallIsolated(ctx, l.opts.Log, process.Verify, l.dir()); err != nil && !errors.Is(err, process.ErrNotRun) {
		return err.Error()
	}
	return ""
}

package supervisor

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// steadyAfter is how long a member must have run for its crash to count as a first one.
	steadyAfter              = 30 * time.Second
	firstBackOff, maxBackOff = 100 * time.Millisecond, 15 * time.Second
	// verifyInterval is how soon data is read through again, in case a person has mended it.
	verifyInterval = time.Minute
)

// raftLogLost is in raft's panic when a leader commits entries that the member has acknowledged and does not have.
const raftLogLost = "Was the raft log corrupted, truncated, or lost?"

// crashes tells a passing crash from damaged data and from a fault that needs a person.
type crashes struct {
	streak     int
	verifiedAt time.Time
	damage     string
	// lacksEntries means that the last run ended as it does on a log that has been cut short.
	lacksEntries bool
}

func (c crashes) looping() bool { return c.streak >= 2 }

// backOff restarts at once after a first crash, and ever later after each that follows.
func (s *Supervisor) backOff(ctx context.Context, cause error, ran time.Duration) {
	if ran > steadyAfter {
		s.crashes = crashes{}
	}
	s.crashes.lacksEntries = cause != nil && strings.Contains(cause.Error(), raftLogLost)
	if cause == nil {
		// It stopped on hearing of its removal. The pause keeps that from spinning while no quorum confirms it.
		if ran < retryPause {
			wake.Sleep(ctx, retryPause)
		}
		return
	}
	klog.ErrorS(cause, "The member has died", "after", ran.Round(time.Millisecond))
	s.crashes.streak++
	if !s.crashes.looping() {
		return
	}
	s.setPhase(state.Blocked, problem.MemberCrashes.New("its member keeps dying (%v)", cause).With(s.store.Dir().Inspect().Label().String()))
	wake.Sleep(ctx, min(firstBackOff<<min(s.crashes.streak-2, 10), maxBackOff))
}

// diagnose reads data through that looks intact but kills the member.
func (s *Supervisor) diagnose(ctx context.Context, dir host.Data, requested api.ID) host.Data {
	dir.LacksEntries = s.crashes.lacksEntries
	if !s.crashes.looping() || s.store.Facts().Superseded() || dir.State != host.Intact {
		return dir
	}
	if time.Since(s.crashes.verifiedAt) > verifyInterval {
		s.crashes.damage, s.crashes.verifiedAt = s.verify(ctx), time.Now()
	}
	switch {
	case s.crashes.damage != "":
		dir.State, dir.Problem = host.Corrupt, s.crashes.damage
	case requested == dir.Label():
		dir.State, dir.Problem = host.Corrupt, "etcd dies on it, and the operator said to set it aside"
	}
	return dir
}

// verify returns the damage, or "" if there is none or the check could not be made.
func (s *Supervisor) verify(ctx context.Context) string {
	if _, err := process.CallIsolated(ctx, s.cfg.Log, process.Verify, s.store.Dir()); err != nil && !errors.Is(err, process.ErrInterrupted) {
		return err.Error()
	}
	return ""
}

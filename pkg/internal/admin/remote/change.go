package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// changeInterval is longer than PollInterval, because the leader takes no step while it judges a change.
const changeInterval = 500 * time.Millisecond

// errOutage marks a refusal that may last until someone brings a host back.
var errOutage = errors.New("no leader can take the change")

func outage(why error) error { return fail.Locked.Errorf("%w: %w", errOutage, why) }

// TimeLeft returns the time until the command's timeout, or usual if it has none.
func TimeLeft(ctx context.Context, usual time.Duration) time.Duration {
	if deadline, has := ctx.Deadline(); has {
		return time.Until(deadline)
	}
	return usual
}

// Patience says how long a change is asked for again. An election and fail.NotYet are always waited out, until the
// command's timeout or else for leaderTimeout.
type Patience struct {
	// Locked is for fail.Locked, with which the leader refuses while something else is under way.
	Locked time.Duration
	// Outage is for a cluster that has lost its quorum or does not answer, and for a change that failed.
	Outage time.Duration
}

// Change has the leader make a change. Until the deadline of ctx, if it has one, it waits for all that passes by itself.
func (c *Cluster) Change(ctx context.Context, req change.Request) (state.ChangeReply, error) {
	return c.ChangeWith(ctx, req, Patience{Locked: TimeLeft(ctx, 0)})
}

// ChangeWith is Change with another patience. If that or ctx ends while the change is refused, the error is fail.Locked.
func (c *Cluster) ChangeWith(ctx context.Context, req change.Request, p Patience) (reply state.ChangeReply, err error) {
	say := func(reason error) {
		if p != (Patience{}) {
			c.Progress("Waiting: " + reason.Error())
		}
	}
	wait := changeWait{Patience: p, notYet: max(p.Locked, TimeLeft(ctx, leaderTimeout)), began: time.Now()}
	answered := false
	err = wake.UntilSaying(ctx, changeInterval, say, func() error {
		leader, err := c.findLeader(ctx)
		switch {
		case err == nil:
			reply, err = c.send(ctx, leader, req)
		case answered && fail.Failed.Is(err):
			// The agents may be silent only for a moment, as the only node's is while it moves to a new pod.
			err = outage(err)
		}
		answered = answered || !fail.Failed.Is(err)
		if wait.goesOnAfter(ctx, err) {
			return err
		}
		return wake.Final(err)
	})
	// A command without patience gives the leader's own refusal as it is.
	if fail.NotYet.Is(err) || errors.Is(err, errOutage) || fail.Locked.Is(err) && ctx.Err() != nil {
		return reply, fail.Locked.Errorf("nothing was changed: %w", err)
	}
	return reply, err
}

// changeWait decides for how long one change is asked for.
type changeWait struct {
	Patience
	notYet time.Duration
	began  time.Time
	// outageBegan is zero unless the last try met an outage.
	outageBegan time.Time
}

func (w *changeWait) goesOnAfter(ctx context.Context, err error) bool {
	waited := time.Since(w.began)
	if errors.Is(err, errOutage) {
		if w.outageBegan.IsZero() {
			w.outageBegan = time.Now()
		}
		brief := time.Since(w.outageBegan) < leaderTimeout && waited < w.notYet
		// A try that the timeout has cut short only looks like an outage, and must not replace the reason for the wait.
		return brief || waited < w.Outage || ctx.Err() != nil
	}
	w.outageBegan = time.Time{}
	switch {
	case fail.NotYet.Is(err):
		return waited < w.notYet
	case fail.Locked.Is(err):
		return waited < w.Locked
	}
	// After its timeout, a command must report a change whose outcome is unknown, and not an earlier refusal.
	return fail.Failed.Is(err) && waited < w.Outage && ctx.Err() == nil
}

// OutlastElection waits, if the command has a timeout, while the voters are starting or electing a leader.
// Any other trouble is left for the next call to report.
func (c *Cluster) OutlastElection(ctx context.Context) error {
	if TimeLeft(ctx, 0) <= 0 {
		return nil
	}
	say := func(reason error) { c.Progress("Waiting: " + reason.Error()) }
	return wake.UntilSaying(ctx, changeInterval, say, func() error {
		if _, err := c.findLeader(ctx); fail.NotYet.Is(err) || ctx.Err() != nil {
			return err
		}
		return nil
	})
}

// findLeader fails with fail.NotYet during an election, and with errOutage if too few voters are left for one.
func (c *Cluster) findLeader(ctx context.Context) (api.MemberStatus, error) {
	status, err := c.Status(ctx)
	leader, found := status.Leader()
	if err != nil || found {
		return leader, err
	}
	why := errors.New(status.WaitingFor)
	if o, err := c.Observe(ctx); err == nil && canElect(o) {
		return leader, fail.NotYet.Errorf("there is no leader yet: %w", why)
	}
	return leader, outage(why)
}

// canElect reports whether the members of a majority of the voters run, or are about to.
func canElect(o view.Observation) bool {
	voters := view.NamesOf(o.Voters())
	if len(voters) == 0 {
		// No member has started far enough to list them.
		for _, n := range o.State.Config.Nodes {
			voters = append(voters, n.Name)
		}
	}
	var up int
	for _, name := range voters {
		if h := o.Host(name); o.In(h, state.Running) || o.In(h, state.Starting) {
			up++
		}
	}
	return up >= quorum.Majority(len(voters))
}

// send lets the leader answer even after the command's timeout, which would otherwise leave the outcome unknown.
func (c *Cluster) send(ctx context.Context, leader api.MemberStatus, req change.Request) (state.ChangeReply, error) {
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaderTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	var connected atomic.Bool
	call = httptrace.WithClientTrace(call, &httptrace.ClientTrace{
		// net/http asks for another connection only if it has written nothing to the one before.
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	reply, err := agentapi.Change.Call(call, c.Client.To(leader.Name, leader.Address), req)
	switch {
	case !errors.Is(err, rpc.ErrNoReply):
		return reply, err
	case connected.Load():
		return reply, fmt.Errorf("%s may or may not have made the change (%w); it is safe to run this again", leader.Name, err)
	}
	// The status may be from before the leader died.
	return reply, outage(fmt.Errorf("%s cannot be reached (%w)", leader.Name, agentapi.StableError(err)))
}

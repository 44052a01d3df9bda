package machines

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	// drainPatience is how long a cordon that has been granted gets to become ready, however soon the timeout ends.
	drainPatience = 30 * time.Second
	// startPatience is how long Uncordon waits for the member if it has no timeout.
	startPatience = 2 * time.Minute
)

// CordonOptions ask for the cordon.
type CordonOptions struct {
	// Host is the bundle's own if it is empty.
	Host string
	TTL  time.Duration
	// Patience is how long to wait for the lock. Without any, the first refusal stands.
	Patience time.Duration
}

// Cordoned is the cordon of a host after Cordon or Uncordon.
type Cordoned struct {
	// Changed is false if the host had the lock already, or had none to give back.
	Changed bool      `json:"changed"`
	Host    string    `json:"host"`
	Until   time.Time `json:"until,omitzero"`
}

// Cordon returns nil only when the host can be switched off. If it fails, it gives back a lock that it has taken.
func Cordon(ctx context.Context, c *admin.Cluster, opts CordonOptions) (result Cordoned, err error) {
	if result.Host, err = hostOrOwn(c, opts.Host); err != nil {
		return result, err
	}
	deadline := time.Now().Add(opts.Patience)
	req := change.Of(change.Cordon{Host: result.Host, TTL: opts.TTL})
	reply, err := c.Agents.ChangeWith(ctx, req, remote.Patience{Locked: opts.Patience, Outage: opts.Patience})
	if err != nil {
		return result, err
	}
	fault.Point("cordon-granted")
	result.Changed, result.Until = reply.State.Cordon.Serial == reply.State.Version, reply.State.Cordon.Until
	draining, cancel := context.WithTimeout(ctx, max(time.Until(deadline), drainPatience))
	defer cancel()
	if err = awaitDrained(draining, c, result.Host); err != nil && result.Changed {
		_, undone := c.Agents.Change(context.WithoutCancel(ctx), change.Of(change.Uncordon(result.Host)))
		err = errors.Join(err, undone)
	}
	return result, err
}

func awaitDrained(ctx context.Context, c *admin.Cluster, host string) error {
	why := "no agent answers"
	status, err := c.Agents.Await(ctx, func(s api.Status) bool {
		if s.Cordon == nil || s.Cordon.Host != host {
			why = "its cordon has expired or been lifted"
			return s.Is(api.ConditionAvailable)
		}
		why = s.Cordon.WaitingFor
		return s.Cordon.Ready
	}, func(string) {})
	if err != nil || status.Cordon == nil || status.Cordon.Host != host {
		return fail.Locked.Errorf("%s cannot be switched off: %s", host, why)
	}
	return nil
}

// Uncordon gives the host's lock back, if it has it, and returns once its member serves. The timeout also covers a
// cluster that cannot be reached yet, as just after a boot. If only the wait for the member fails, the lock is free.
func Uncordon(ctx context.Context, c *admin.Cluster, host string, timeout time.Duration) (result Cordoned, err error) {
	if result.Host, err = hostOrOwn(c, host); err != nil {
		return result, err
	}
	began := time.Now()
	reply, err := c.Agents.ChangeWith(ctx, change.Of(change.Uncordon(result.Host)), remote.Patience{Locked: timeout, Outage: timeout})
	result.Changed = reply.Changed
	if fail.Locked.Is(err) {
		result.Changed, err = uncordonWithoutLeader(ctx, c, result.Host, err)
		if err == nil && timeout == 0 {
			// This is the step before a recovery, and no member can serve until that is done.
			c.Report.Warn("there is no leader, so " + result.Host + " does not serve yet.")
			return result, nil
		}
	}
	if err != nil {
		return result, err
	}
	if err := awaitServing(ctx, c, result.Host, began.Add(cmp.Or(timeout, startPatience))); err != nil {
		return result, fail.Failed.Errorf("%s is not cordoned, but does not serve yet: %w; "+
			"before you take another node down, run this again with a longer --timeout", result.Host, err)
	}
	return result, nil
}

// awaitServing looks at least once, however long it has taken to give the lock back.
func awaitServing(ctx context.Context, c *admin.Cluster, host string, deadline time.Time) error {
	say := func(reason error) { c.Report.Progress("Waiting: " + reason.Error()) }
	return wake.UntilSaying(ctx, remote.PollInterval, say, func() error {
		o, err := c.Agents.Observe(ctx)
		if remote.Incurable(err) {
			return wake.Final(err)
		}
		if err == nil {
			err = checkServing(o, host)
		}
		if time.Now().After(deadline) {
			return wake.Final(err)
		}
		return err
	})
}

// checkServing says why the host is not back at its work. A standby's work is only to keep up, and a host that leaves has none.
func checkServing(o view.Observation, host string) error {
	member, _ := o.MemberOn(host)
	switch {
	case !o.State.Keeps(host):
		return nil
	case !o.Quorum:
		return view.WhyNoQuorum(o).Brief()
	case member.InFullService(), member.Healthy && o.State.Enrolment(host).Standby:
		return nil
	}
	return o.Diagnose(o.Host(host)).Brief()
}

// uncordonWithoutLeader leaves word with the host itself, for a recovery or the next leader to find.
// It returns the refusal if that host does not answer, or is not known to be cordoned.
func uncordonWithoutLeader(ctx context.Context, c *admin.Cluster, host string, refusal error) (changed bool, _ error) {
	o, err := c.Agents.Observe(ctx)
	if err != nil || o.Host(host).Report == nil || o.State.CordonOf(host) == 0 {
		return false, refusal
	}
	ctx, cancel := context.WithTimeout(ctx, admin.CallTimeout)
	defer cancel()
	if changed, err = agentapi.Uncordon.Call(ctx, c.Agents.Client.To(host, o.Host(host).Address), *o.State.Cordon); err != nil {
		return false, errors.Join(refusal, err)
	}
	return changed, nil
}

package swap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file has the order of a gateway's replacement, and how it holds the cordon.

const (
	// cordonInterval is how often a host that waits for the cordon asks again.
	cordonInterval = 500 * time.Millisecond
	// refusalPatience lets the member of a host that has just given the cordon back return to service.
	refusalPatience = 20 * time.Second
)

// Cordon is the cluster's one lock for taking a host out of service, as this host uses it.
type Cordon interface {
	// Held returns the cordon, whichever host has it, or nil.
	Held(ctx context.Context) (*api.CordonStatus, error)
	// Check says why Take would be refused, and changes nothing.
	Check(ctx context.Context) error
	// Take asks once for the cordon, and returns when the host is out of service. Renewed means that the host had it.
	Take(ctx context.Context, ttl time.Duration) (until time.Time, renewed bool, err error)
	Release(ctx context.Context) error
}

// gatewayHost is what a replacement does on the host.
type gatewayHost interface {
	// planReplacement changes nothing. It returns the journal, and whether the gateway is outdated.
	planReplacement(ctx context.Context) (before state.GatewayReplacement, due bool, err error)
	// inService reports whether the gateway runs, and kube-apiserver too if the host has one.
	inService(ctx context.Context, before state.GatewayReplacement) bool
	// restart returns why the new gateway does not run, and why the host is out of service still.
	restart(ctx context.Context, before state.GatewayReplacement) (failure, stuck error)
	// releaseLeftoverTurn gives up a turn that an interrupted replacement by the previous release has kept.
	releaseLeftoverTurn(ctx context.Context) error
}

// replacement is one run of "etcdpivot gateway replace".
type replacement struct {
	Options
	name string
	host gatewayHost
	file state.File[state.GatewayReplacement]
	// cordon is nil if the cluster grants none, because it migrates or has fewer than three voters.
	cordon Cordon
	// ttl outlasts the longest replacement.
	ttl       time.Duration
	migrating bool

	journal state.GatewayReplacement
	// begun means that an earlier run has left the journal.
	begun bool
	// until is when the cordon ends that this run has been granted. It is zero without one.
	until time.Time
}

var errMigrating = fail.Unsafe.Errorf("the cluster is being adopted or ejected; finish that first")

// run reports whether there was anything to do.
func (r *replacement) run(ctx context.Context) (due bool, err error) {
	if r.journal, r.begun, err = r.file.Read(); err != nil {
		return false, fail.Invalid.Wrap(err)
	}
	if r.begun && !r.host.inService(ctx, r.journal) {
		return true, r.resume(ctx)
	}
	if !r.DryRun {
		if err := r.host.releaseLeftoverTurn(ctx); err != nil {
			return false, err
		}
	}
	if r.migrating {
		return false, errMigrating
	}
	if !r.begun {
		if r.journal, due, err = r.host.planReplacement(ctx); err != nil || !due {
			return due, err
		}
	}
	switch {
	case r.DryRun:
		return true, r.checkCordon(ctx)
	case r.cordon == nil:
		err = r.file.Write(r.journal)
	default:
		err = r.awaitCordon(ctx)
	}
	if err != nil {
		return false, err
	}
	return true, r.replace(ctx)
}

// resume goes on where an earlier run has left the host out of service. No refusal must keep it from coming back.
func (r *replacement) resume(ctx context.Context) error {
	if r.DryRun {
		return nil
	}
	if r.cordon != nil {
		if err := r.takeCordon(ctx); err != nil {
			r.Report.Warn(fmt.Sprintf("%s is out of service already, so it goes on without a new cordon: %v.", r.name, err))
		}
	}
	err := r.replace(ctx)
	if ctx = context.WithoutCancel(ctx); r.host.inService(ctx, r.journal) {
		err = errors.Join(err, r.host.releaseLeftoverTurn(ctx))
	}
	return err
}

// replace keeps the cordon and the journal unless the host is in service again.
func (r *replacement) replace(ctx context.Context) error {
	failure, stuck := r.host.restart(ctx, r.journal)
	if stuck != nil && r.until.IsZero() {
		return fail.Failed.Errorf("%w; mend that, and run this again", stuck)
	} else if stuck != nil {
		return fail.Failed.Errorf("%w. This node stays cordoned until %s; mend that, and run this again",
			stuck, r.until.Format(time.RFC3339))
	}
	fault.Point("gateway-replaced")
	if err := r.releaseCordon(context.WithoutCancel(ctx)); err != nil {
		return errors.Join(failure, err)
	}
	return errors.Join(failure, os.Remove(string(r.file)))
}

// checkCordon does not mind that another host has the cordon, because a real run would wait for that.
func (r *replacement) checkCordon(ctx context.Context) error {
	if r.cordon == nil {
		return nil
	}
	if held, err := r.cordon.Held(ctx); err != nil || held != nil && held.Host != r.name {
		return err
	}
	return r.cordon.Check(ctx)
}

// cordonedElsewhere is the error for a cordon that another host has.
type cordonedElsewhere struct{ *api.CordonStatus }

func (c cordonedElsewhere) Error() string {
	return fmt.Sprintf(`%s is cordoned until %s; if "etcdpivot gateway replace" was interrupted there, run it again`,
		c.Host, c.Until.Format(time.RFC3339))
}

// awaitCordon waits for as long as another host has the cordon. Any other refusal stands after refusalPatience.
func (r *replacement) awaitCordon(ctx context.Context) error {
	waited, giveUpAt := false, time.Now().Add(refusalPatience)
	say := func(reason error) {
		waited = true
		r.Report.Progress(fmt.Sprintf("Waiting: %v.", reason))
	}
	return wake.UntilSaying(ctx, cordonInterval, say, func() error {
		err := r.takeCordon(ctx)
		if err == nil {
			return nil
		}
		if _, elsewhere := errors.AsType[cordonedElsewhere](err); elsewhere {
			giveUpAt = time.Now().Add(refusalPatience)
			return err
		}
		if failed := r.withdraw(context.WithoutCancel(ctx)); failed != nil {
			return wake.Final(errors.Join(err, failed))
		}
		mayPass := fail.Locked.Is(err) || fail.Failed.Is(err)
		// If ctx has cut this try short, the error should name what the earlier ones waited for.
		if mayPass && time.Now().Before(giveUpAt) || waited && ctx.Err() != nil {
			return err
		}
		return wake.Final(err)
	})
}

// takeCordon asks once. The journal is written first, so that a kill cannot leave a cordon that no run gives back.
func (r *replacement) takeCordon(ctx context.Context) error {
	held, err := r.cordon.Held(ctx)
	if err != nil {
		return err
	}
	if held != nil && held.Host != r.name {
		return cordonedElsewhere{held}
	}
	ttl, borrowed := r.ttl, held != nil && !r.took(held)
	if borrowed {
		ttl = max(ttl, time.Until(held.Until))
	}
	r.journal.Cordoning, r.journal.CordonedUntil = !borrowed, time.Time{}
	if err := r.file.Write(r.journal); err != nil {
		return err
	}
	until, renewed, err := r.cordon.Take(ctx, ttl)
	if err != nil {
		return err
	}
	r.until, r.journal.Cordoning = until, false
	// A renewal is the replacement's own only if the cordon was. Somebody may have cordoned the host a moment ago.
	if !renewed || held != nil && !borrowed {
		r.journal.CordonedUntil = until
	}
	return r.file.Write(r.journal)
}

// took reports whether the cordon is one that a replacement has taken. Somebody who renews it makes it their own.
func (r *replacement) took(held *api.CordonStatus) bool {
	return held.Host == r.name && (r.journal.Cordoning || r.journal.CordonedUntil.Equal(held.Until))
}

// withdraw undoes a takeCordon that has failed, whose request may have been granted all the same.
func (r *replacement) withdraw(ctx context.Context) error {
	if err := r.releaseCordon(ctx); err != nil {
		return err
	}
	r.journal.Cordoning, r.journal.CordonedUntil, r.until = false, time.Time{}, time.Time{}
	if r.begun {
		return r.file.Write(r.journal)
	}
	return os.RemoveAll(string(r.file))
}

// releaseCordon gives back only a cordon that a replacement has taken.
func (r *replacement) releaseCordon(ctx context.Context) error {
	if r.cordon == nil || !r.journal.Cordoning && r.journal.CordonedUntil.IsZero() && r.until.IsZero() {
		return nil
	}
	held, err := r.cordon.Held(ctx)
	switch {
	case err != nil:
	case held != nil && r.took(held):
		err = r.cordon.Release(ctx)
	case held != nil && held.Host == r.name:
		r.Report.Progress(fmt.Sprintf(`%s stays cordoned until %s, or until "etcdpivot uncordon".`,
			r.name, held.Until.Format(time.RFC3339)))
	case !r.until.IsZero():
		r.Report.Warn(fmt.Sprintf(
			"the cordon of %s has ended before the replacement, so another node may have been out of service too.", r.name))
	}
	if err != nil {
		return fail.Failed.Errorf("%s may still be cordoned (%w); run this again", r.name, err)
	}
	return nil
}

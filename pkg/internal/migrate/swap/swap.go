// Package swap replaces the program that runs this host's member: stock etcd by etcdpivot for install, and the other way for
// eject. Both directions take the same steps, and each step may be repeated. So after a kill either command goes on from
// whatever it finds, and a failed trial is undone by the same steps with the sides exchanged. Replacing the host's gateway
// shares the turn and the handling of kube-apiserver.
package swap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Reporter is told what a swap is doing.
type Reporter interface {
	Warn(message string)
	Progress(message string)
}

// Options are those of both directions.
type Options struct {
	// MayPause accepts a pause in service, where the quorum cannot spare the member.
	MayPause bool
	// DryRun ends the swap after its checks.
	DryRun bool
	Report Reporter
}

// swap is one host's, in one direction.
type swap struct {
	Options
	// bundle has the newest cluster state.
	bundle *bundle.Bundle
	member state.Member
	client members.Client
	// all are the members that it asks about the cluster.
	all []state.Member
	// host is the journal, which is kept in the installed bundle.
	host     state.StockHost
	from, to side
}

// side is one way to run the member.
type side struct {
	service.Service
	runner state.Runner
	data   place
}

// begin reads the journal, and keeps other swaps off this host until the process ends or unlock is called.
func begin(b *bundle.Bundle, opts Options) (s *swap, unlock func(), err error) {
	if os.Geteuid() != 0 {
		return nil, nil, fail.Invalid.Errorf("this stops and starts the host's etcd; run it as root")
	}
	lock, err := os.OpenFile("/run/etcdpivot-swap.lock", os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, nil, err
	}
	unlock = func() { _ = lock.Close() }
	s = &swap{Options: opts, bundle: b, client: members.Client{Credentials: b.ClientCredentials(), Cluster: b.State.Cluster.ID}}
	if m := b.State.Migration; m != nil {
		s.all = m.Members
		s.member, _ = m.MemberOn(b.HostName)
	}
	if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		err = fail.Unsafe.Errorf("another install, eject or gateway replace runs on this host; wait until it has ended")
	} else if s.host, _, err = s.journal().Read(); err != nil {
		err = fail.Invalid.Wrap(err)
	}
	if err != nil {
		unlock()
	}
	return s, unlock, err
}

func (s *swap) config() *api.Cluster { return s.bundle.Config() }

func (s *swap) journal() state.File[state.StockHost] {
	return bundle.Dir(s.config().Paths.Assets).StockFile()
}

func (s *swap) record(runner state.Runner) error {
	s.host.Runner = runner
	return s.journal().Write(s.host)
}

func (s *swap) say(format string, args ...any) { s.Report.Progress(fmt.Sprintf(format, args...)) }

// limit bounds one step as a rollout bounds the start of a new pod.
func (s *swap) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := s.config().RolloutTimeout
	return context.WithTimeoutCause(ctx, time.Duration(timeout), fmt.Errorf("rolloutTimeout (%s) has passed", timeout))
}

// run swaps the member. If that fails and the host is as it was, the journal names the former runner again.
func (s *swap) run(ctx context.Context) error {
	// Once an earlier run has taken the member down, no check must stand in the way of bringing it back.
	if s.host.Runner != state.RunnerSwapping || s.from.Running(ctx) && s.serves(ctx, s.from) == nil {
		if err := s.takeTurn(ctx); err != nil {
			return err
		}
		fault.Point("swap-turn")
		if err := s.record(state.RunnerSwapping); err != nil {
			return errors.Join(err, s.releaseTurn(ctx))
		}
	}
	err := s.prepare(ctx)
	if err == nil {
		err = s.replace(ctx, s.from, s.to)
	}
	if err != nil {
		return s.putBack(context.WithoutCancel(ctx), err)
	}
	fault.Point("swap-served")
	s.leadIfFirstStock(ctx)
	return s.finish(ctx, s.to)
}

// prepare takes the clients and the leadership off the member.
func (s *swap) prepare(ctx context.Context) error {
	if !s.from.Running(ctx) {
		return nil
	}
	if err := s.stopAPIServer(ctx); err != nil {
		return err
	}
	fault.Point("swap-apiserver-stopped")
	if err := s.serves(ctx, s.from); err != nil {
		// A member that is down neither leads nor counts for the quorum.
		return nil
	}
	// kube-apiserver can take half a minute to stop, so the other members are looked at again.
	cluster, err := s.check(ctx)
	if err != nil {
		return err
	}
	defer fault.Point("swap-resigned")
	return s.resign(ctx, cluster)
}

// replace returns once the member serves under to.
func (s *swap) replace(ctx context.Context, from, to side) error {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	s.say("Stopping %s, and starting %s.", from, to)
	if err := from.Stop(ctx); err != nil {
		return err
	}
	fault.Point("swap-stopped")
	if err := from.data.moveTo(ctx, to.data); err != nil {
		return err
	}
	fault.Point("swap-moved")
	if err := to.Start(ctx); err != nil {
		return err
	}
	fault.Point("swap-started")
	if err := wake.Until(ctx, service.PollInterval, func() error { return s.serves(ctx, to) }); err != nil {
		return fmt.Errorf("the member does not serve under %s: %w%s", to, err, s.agentsProblem(ctx))
	}
	return nil
}

// putBack keeps the turn unless the member serves again.
func (s *swap) putBack(ctx context.Context, cause error) error {
	s.say("Putting the member back: %v.", cause)
	err := s.replace(ctx, s.to, s.from)
	if err == nil {
		err = s.finish(ctx, s.from)
	}
	if err != nil {
		return fail.Failed.Errorf("%w. It could not be put back either: %w. This node keeps the turn; mend that, and run this again", cause, err)
	}
	return fmt.Errorf("%w. The member runs as it did before", cause)
}

// finish gives the member its clients back, and lets the next node begin.
func (s *swap) finish(ctx context.Context, running side) error {
	if err := s.startAPIServer(ctx, running.runner); err != nil {
		return fail.Failed.Errorf("the member serves, but %w. This node keeps the turn; mend that, and run this again", err)
	}
	fault.Point("swap-apiserver-started")
	s.tidyUpIfLast(ctx, running.runner)
	if err := s.releaseTurn(ctx); err != nil {
		return err
	}
	fault.Point("swap-released")
	return s.record(running.runner)
}

// tidyUpIfLast does what is left once every member that answers has that runner. Nothing here can fail the swap.
func (s *swap) tidyUpIfLast(ctx context.Context, runner state.Runner) {
	ours := runner == state.RunnerEtcdpivot
	cluster, err := s.read(ctx)
	if slices.ContainsFunc(cluster.Members, func(m members.Member) bool { return m.Problem == "" && m.Ours != ours }) {
		return
	}
	if err == nil && !ours {
		if err := s.client.DeleteOwnKeys(ctx, cluster); err != nil {
			s.Report.Warn(fmt.Sprintf("some keys under /etcdpivot/ stay in etcd (%v). Nothing needs them.", err))
		}
	}
	s.updateKubeadm(ctx, ours)
}

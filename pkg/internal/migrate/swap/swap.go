// Package swap replaces the program that runs this host's member: stock etcd by etcdpivot for install, and the other way
// for eject. It plans the swap, and gives package steps the real host and cluster to act on. Replacing the host's gateway
// shares the handling of kube-apiserver.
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
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap/steps"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Options are those of both directions.
type Options struct {
	// MayPause accepts a pause in service, where the quorum cannot spare the member.
	MayPause bool
	// DryRun ends the swap after its checks.
	DryRun bool
	Report steps.Reporter
}

// swap is one host's, in one direction. It is the steps.Host.
type swap struct {
	Options
	// bundle has the newest cluster state.
	bundle  *bundle.Bundle
	member  state.Member
	cluster *cluster
	// host is the journal, which is kept in the installed bundle.
	host     state.StockHost
	from, to side
}

// side is one way to run the member.
type side struct {
	service.Service
	runner  state.Runner
	data    place
	cluster *cluster
}

func (s side) Serves(ctx context.Context) error {
	switch own := s.cluster.askOwn(ctx); {
	case own.Problem != "":
		return errors.New(own.Problem)
	case own.Ours != (s.runner == state.RunnerEtcdpivot):
		return fmt.Errorf("another program than %s runs it", s)
	}
	return nil
}

// newSwap is for the member own. All are the members that it asks about the cluster.
func newSwap(b *bundle.Bundle, own state.Member, all []state.Member, opts Options) *swap {
	client := members.Client{Credentials: b.ClientCredentials(), Cluster: b.State.Cluster.ID}
	c := &cluster{bundle: b, client: client, own: own, all: all, report: opts.Report}
	return &swap{Options: opts, bundle: b, member: own, cluster: c}
}

// migrating returns the host's member and all members of the bundle's migration, if it has one.
func migrating(b *bundle.Bundle) (own state.Member, all []state.Member) {
	if m := b.State.Migration; m != nil {
		own, _ = m.MemberOn(b.HostName)
		all = m.Members
	}
	return own, all
}

// begin reads the journal, and keeps other swaps off this host until the process ends or unlock is called.
func begin(b *bundle.Bundle, own state.Member, all []state.Member, opts Options) (s *swap, unlock func(), err error) {
	if os.Geteuid() != 0 {
		return nil, nil, fail.Invalid.Errorf("this stops and starts the host's etcd; run it as root")
	}
	lock, err := os.OpenFile("/run/etcdpivot-swap.lock", os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, nil, err
	}
	unlock = func() { _ = lock.Close() }
	s = newSwap(b, own, all, opts)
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

func (s *swap) Record(runner state.Runner) error {
	s.host.Runner = runner
	return s.journal().Write(s.host)
}

func (s *swap) say(format string, args ...any) { s.Report.Progress(fmt.Sprintf(format, args...)) }

func (s *swap) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return steps.Limit(ctx, time.Duration(s.config().RolloutTimeout))
}

func (s *swap) steps() *steps.Swap {
	return &steps.Swap{
		Host: s, Cluster: s.cluster, Member: s.member, MayPause: s.MayPause, Report: s.Report,
		Timeout: time.Duration(s.config().RolloutTimeout), Wait: wake.UntilSaying,
	}
}

func (s *swap) side(runner state.Runner) side {
	if runner == s.from.runner {
		return s.from
	}
	return s.to
}

func (s *swap) Program(runner state.Runner) steps.Program { return s.side(runner) }

func (s *swap) MoveData(ctx context.Context, from, to state.Runner) error {
	return s.side(from).data.moveTo(ctx, s.side(to).data)
}

func (s *swap) AgentsProblem(ctx context.Context) string {
	report, _ := s.cluster.askAgent(context.WithoutCancel(ctx), s.member)
	return report.Problem
}

func (s *swap) TidyUp(ctx context.Context, runner state.Runner) {
	ours := runner == state.RunnerEtcdpivot
	cluster, err := s.cluster.read(ctx)
	if slices.ContainsFunc(cluster.Members, func(m members.Member) bool { return m.Problem == "" && m.Ours != ours }) {
		return
	}
	if err == nil && !ours {
		if err := s.cluster.client.DeleteOwnKeys(ctx, cluster); err != nil {
			s.Report.Warn(fmt.Sprintf("some keys under /etcdpivot/ stay in etcd (%v). Nothing needs them.", err))
		}
	}
	s.updateKubeadm(ctx, ours)
}

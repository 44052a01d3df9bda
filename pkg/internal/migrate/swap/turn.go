package swap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// This file has what a swap asks of the other members.

const turnPause = 500 * time.Millisecond

func (s *swap) read(ctx context.Context) (members.Cluster, error) {
	return s.client.Read(ctx, members.Endpoints(s.config(), s.all))
}

// check reads the cluster, and says why this host must not stop its member now.
func (s *swap) check(ctx context.Context) (members.Cluster, error) {
	cluster, err := s.read(ctx)
	if err != nil && ctx.Err() != nil {
		return cluster, err
	} else if err != nil {
		return cluster, fail.Unsafe.Wrap(err)
	}
	if own, _ := cluster.Member(s.member.Name); own.ID != s.member.ID {
		return cluster, fail.Unsafe.Errorf(`member %s has been removed from the cluster; see "When a node fails" in docs/install/adopt.md`, s.member.ID)
	}
	if n := len(cluster.Members); n < 3 && !s.MayPause {
		return cluster, fail.Unsafe.Errorf("a cluster of %d cannot spare this node, so service pauses for a moment; accept that with --yes", n)
	}
	return cluster, plan.RiskOfSwapping(s.member.Name, cluster.Turn, cluster.Peers())
}

// checkAhead is check before anything is changed. It does not mind that another node has the turn.
func (s *swap) checkAhead(ctx context.Context) (members.Member, error) {
	cluster, err := s.check(ctx)
	if fail.NotYet.Is(err) {
		err = nil
	}
	own, _ := cluster.Member(s.member.Name)
	return own, err
}

// takeTurn waits while another node has the turn.
func (s *swap) takeTurn(ctx context.Context) error {
	waited := false
	say := func(reason error) { s.say("Waiting: %v.", reason) }
	return wake.UntilSaying(ctx, turnPause, say, func() error {
		cluster, err := s.check(ctx)
		if err == nil {
			err = s.client.TakeTurn(ctx, cluster, s.member.Name)
		}
		// If ctx has cut this try short, the error should name what the earlier ones waited for.
		if fail.NotYet.Is(err) || waited && ctx.Err() != nil {
			waited = true
			return err
		}
		return wake.Final(err)
	})
}

func (s *swap) releaseTurn(ctx context.Context) error {
	ctx, cancel := s.limit(context.WithoutCancel(ctx))
	defer cancel()
	err := wake.Until(ctx, service.PollInterval, func() error {
		cluster, err := s.read(ctx)
		if err != nil || cluster.Turn != s.member.Name {
			return err
		}
		return s.client.ReleaseTurn(ctx, cluster, s.member.Name)
	})
	if err != nil {
		return fail.Failed.Errorf("this node still has the turn (%w); run this again", err)
	}
	return nil
}

// serves returns nil if the member answers a linearizable read, and that side runs it.
func (s *swap) serves(ctx context.Context, by side) error {
	own := s.client.Ask(ctx, members.Member{Member: s.member, ClientURLs: members.EndpointsOf(s.config(), s.member)})
	switch {
	case own.Problem != "":
		return errors.New(own.Problem)
	case own.Ours != (by.runner == state.RunnerEtcdpivot):
		return fmt.Errorf("another program than %s runs it", by)
	}
	return nil
}

func (s *swap) agents() *agentapi.Client {
	return agentapi.NewClient(s.bundle.Credentials(), s.config().Ports.Agent, pki.AccessOf(s.bundle.State).CheckRevoked)
}

// agentsProblem returns the end of a sentence with why this host's agent runs no member, if it says.
func (s *swap) agentsProblem(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.bundle.State.Timing().HostReport())
	defer cancel()
	agents := s.agents()
	defer agents.Close()
	if r, err := agentapi.Report.Call(ctx, agents.To(s.member.Name, s.member.Address), state.ReportRequest{}); err == nil && r.Problem != "" {
		return "; its agent says: " + r.Problem
	}
	return ""
}

// resign prefers a successor that has been swapped already, so that leadership need not move again.
func (s *swap) resign(ctx context.Context, cluster members.Cluster) error {
	others := slices.DeleteFunc(slices.Clone(cluster.Members), func(m members.Member) bool { return m.ID == s.member.ID })
	if cluster.Leader != s.member.ID || len(others) == 0 {
		return nil
	}
	swapped := slices.IndexFunc(others, func(m members.Member) bool { return m.Ours == (s.to.runner == state.RunnerEtcdpivot) })
	return s.moveLeader(ctx, others[max(swapped, 0)].Name)
}

// leadIfFirstStock moves leadership to the first member that has gone back to stock etcd, before its kube-apiserver starts.
// That is the last moment at which every client is behind a member that can hold its writes.
func (s *swap) leadIfFirstStock(ctx context.Context) {
	if s.to.runner != state.RunnerStock {
		return
	}
	cluster, err := s.read(ctx)
	if err != nil || slices.ContainsFunc(cluster.Members, func(m members.Member) bool { return m.ID != s.member.ID && !m.Ours }) {
		return
	}
	if err := s.moveLeader(ctx, s.member.Name); err != nil {
		s.Report.Warn(fmt.Sprintf("%v. A few writes may fail when the leader's node is ejected.", err))
	}
}

// moveLeader has every etcdpivot member hold its writes meanwhile.
func (s *swap) moveLeader(ctx context.Context, to string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*s.bundle.State.Timing().Step())
	defer cancel()
	agents := s.agents()
	defer agents.Close()
	s.say("Moving leadership to %s.", to)
	err := wake.Until(ctx, service.PollInterval, func() error {
		cluster, err := s.read(ctx)
		successor, _ := cluster.Member(to)
		leader := slices.IndexFunc(cluster.Members, func(m members.Member) bool { return m.ID == cluster.Leader })
		if err != nil || cluster.Leader == successor.ID {
			return err
		} else if leader < 0 {
			return errors.New("there is no leader")
		}
		hold := agentapi.WriteHold{Fence: state.Fence{Cluster: s.bundle.State.Cluster, Term: cluster.Term}}
		for _, m := range cluster.Members {
			if m.Ours {
				hold.Hosts = append(hold.Hosts, agents.To(m.Name, m.Address))
			}
		}
		return hold.During(ctx, func() error { return s.client.MoveLeader(ctx, cluster.Members[leader], successor) })
	})
	if err != nil {
		return fmt.Errorf("leadership did not move to %s: %w", to, err)
	}
	return nil
}

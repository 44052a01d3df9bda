package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file has the steps that involve the other members.

const (
	// turnInterval is how often a host that waits for the other members asks them again.
	turnInterval = 500 * time.Millisecond
	// confirmPatience lets the leader send the ejection again to a host that has missed it.
	confirmPatience = 10 * time.Second
)

// Cluster is what a swap asks of the members, whichever program runs them.
type Cluster interface {
	// Read fails if no member has a quorum.
	Read(ctx context.Context) (View, error)
	// TakeTurn gives this host the turn. It fails with fail.NotYet if the turn has changed hands since the last Read.
	TakeTurn(ctx context.Context) error
	// ReleaseTurn does nothing unless this host has the turn. It too follows a Read.
	ReleaseTurn(ctx context.Context) error
	// Migration returns the one in the cluster state that the agent on that member's host holds, or nil.
	Migration(ctx context.Context, of state.Member) (*state.Migration, error)
	// MoveLeader returns once the member of that name leads.
	MoveLeader(ctx context.Context, to string) error
}

// View is the cluster as it was read.
type View struct {
	Members []Member
	Leader  api.ID
	// Turn names the host that may swap its member, if any.
	Turn string
}

// Member is one member in a View.
type Member struct {
	state.Member
	// Problem says why it does not answer a linearizable read.
	Problem string
	// Ours means that it has answered, and that etcdpivot runs it.
	Ours bool
}

func (s *Swap) others(view View) []Member {
	return slices.DeleteFunc(slices.Clone(view.Members), func(m Member) bool { return m.ID == s.Member.ID })
}

func (s *Swap) othersAreOurs(view View) bool {
	return !slices.ContainsFunc(s.others(view), func(m Member) bool { return !m.Ours })
}

// check reads the cluster, and says why this host must not stop its member now.
func (s *Swap) check(ctx context.Context) (View, error) {
	view, err := s.Cluster.Read(ctx)
	if err != nil && ctx.Err() != nil {
		return view, err
	} else if err != nil {
		return view, fail.Unsafe.Wrap(err)
	}
	if !slices.ContainsFunc(view.Members, func(m Member) bool { return m.Name == s.Member.Name && m.ID == s.Member.ID }) {
		return view, fail.Unsafe.Errorf(
			`member %s has been removed from the cluster; see "When a node fails" in docs/install/adopt.md`, s.Member.ID)
	}
	if n := len(view.Members); n < 3 && !s.MayPause {
		return view, fail.Unsafe.Errorf(
			"a cluster of %d cannot spare this node, so service pauses for a moment; accept that with --yes", n)
	}
	var peers []plan.Peer
	for _, m := range view.Members {
		peers = append(peers, plan.Peer{Name: m.Name, Learner: m.Learner, Problem: m.Problem})
	}
	return view, plan.RiskOfSwapping(s.Member.Name, view.Turn, peers)
}

// quorumNeedsOwnVote is for a member that does not serve, which may still vote, as it does just after it has started.
// That shows when the cluster has a quorum although the other members that serve are none.
func (s *Swap) quorumNeedsOwnVote(ctx context.Context) bool {
	view, err := s.Cluster.Read(ctx)
	serving := slices.DeleteFunc(s.others(view), func(m Member) bool { return m.Problem != "" })
	return err == nil && len(view.Members) >= 3 && len(serving) < quorum.Majority(len(view.Members))
}

// CheckAhead says why Run would refuse, and changes nothing. It does not mind that another node has the turn.
func (s *Swap) CheckAhead(ctx context.Context) error {
	if _, err := s.check(ctx); !fail.NotYet.Is(err) {
		return err
	}
	return nil
}

// takeTurn waits while another node has the turn.
func (s *Swap) takeTurn(ctx context.Context) error {
	waited := false
	say := func(reason error) { s.Report.Progress(fmt.Sprintf("Waiting: %v.", reason)) }
	return s.Wait(ctx, turnInterval, say, func() error {
		s.begin(ReadCluster)
		_, err := s.check(ctx)
		if err == nil {
			s.begin(TakeTurn)
			err = s.Cluster.TakeTurn(ctx)
		}
		// If ctx has cut this try short, the error should name what the earlier ones waited for.
		if fail.NotYet.Is(err) || waited && ctx.Err() != nil {
			waited = true
			return err
		}
		return wake.Final(err)
	})
}

// confirmEjection comes before the first member goes to stock etcd, and while the host has the turn. The command has
// read the cluster state before it waited. An adoption or a cancelled ejection may have ended since, or its leader may
// be about to end it, and a member that knows of no migration shuts stock peers out. Once every member has the
// ejection, only a cancellation can follow, and that waits for the turn.
func (s *Swap) confirmEjection(ctx context.Context) error {
	s.begin(ConfirmEjection)
	view, err := s.check(ctx)
	if err != nil || !s.othersAreOurs(view) {
		return err
	}
	patient, cancel := context.WithTimeoutCause(ctx, confirmPatience, errors.New("the ejection is not confirmed"))
	defer cancel()
	err = s.Wait(patient, turnInterval, func(error) {}, func() error {
		for _, m := range view.Members {
			// Only this host's own member can be down, and it is about to be replaced.
			if !m.Ours {
				continue
			}
			switch migration, err := s.Cluster.Migration(patient, m.Member); {
			case err != nil:
				return fmt.Errorf("the agent on %s does not answer (%w)", m.Name, err)
			case migration == nil || !migration.Eject:
				return fmt.Errorf("%s knows of no ejection", m.Name)
			}
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		return fail.Unsafe.Errorf(`%w; run "etcdpivot eject" with the admin bundle, and then this again`, err)
	}
	return err
}

// ReleaseTurn gives the turn up if this host has it, even if ctx has ended.
func (s *Swap) ReleaseTurn(ctx context.Context) error {
	ctx, cancel := Limit(context.WithoutCancel(ctx), s.Timeout)
	defer cancel()
	s.begin(ReleaseTurn)
	err := s.until(ctx, func() error {
		view, err := s.Cluster.Read(ctx)
		if err != nil || view.Turn != s.Member.Name {
			return err
		}
		return s.Cluster.ReleaseTurn(ctx)
	})
	if err != nil {
		return fail.Failed.Errorf("this node still has the turn (%w); run this again", err)
	}
	return nil
}

// resign prefers a successor that has been swapped already, so that leadership need not move again.
func (s *Swap) resign(ctx context.Context, view View, to state.Runner) error {
	others := s.others(view)
	if view.Leader != s.Member.ID || len(others) == 0 {
		return nil
	}
	swapped := slices.IndexFunc(others, func(m Member) bool { return m.Ours == (to == state.RunnerEtcdpivot) })
	s.begin(Resign)
	return s.Cluster.MoveLeader(ctx, others[max(swapped, 0)].Name)
}

// leadIfFirstStock moves leadership to the first member that has gone back to stock etcd, before its kube-apiserver
// starts. That is the last moment at which every client is behind a member that can hold its writes.
func (s *Swap) leadIfFirstStock(ctx context.Context) {
	if view, err := s.Cluster.Read(ctx); err != nil || !s.othersAreOurs(view) {
		return
	}
	s.begin(TakeLeadership)
	if err := s.Cluster.MoveLeader(ctx, s.Member.Name); err != nil {
		s.Report.Warn(fmt.Sprintf("%v. A few writes may fail when the leader's node is ejected.", err))
	}
}

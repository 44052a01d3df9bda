package swap

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap/steps"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// cluster is the steps.Cluster of real members.
type cluster struct {
	bundle *bundle.Bundle
	client members.Client
	own    state.Member
	// all are the members that it asks about the cluster.
	all    []state.Member
	report steps.Reporter
	// last is what Read has seen last.
	last members.Cluster
}

func (c *cluster) read(ctx context.Context) (members.Cluster, error) {
	return c.client.Read(ctx, members.Endpoints(c.bundle.Config(), c.all))
}

func (c *cluster) Read(ctx context.Context) (view steps.View, err error) {
	c.last, err = c.read(ctx)
	view.Leader, view.Turn = c.last.Leader, c.last.Turn
	for _, m := range c.last.Members {
		view.Members = append(view.Members, steps.Member{Member: m.Member, Problem: m.Problem, Ours: m.Ours})
	}
	return view, err
}

func (c *cluster) TakeTurn(ctx context.Context) error {
	return c.client.TakeTurn(ctx, c.last, c.own.Name)
}

func (c *cluster) ReleaseTurn(ctx context.Context) error {
	return c.client.ReleaseTurn(ctx, c.last, c.own.Name)
}

func (c *cluster) askOwn(ctx context.Context) members.Member {
	return c.client.Ask(ctx, members.Member{Member: c.own, ClientURLs: members.EndpointsOf(c.bundle.Config(), c.own)})
}

func (c *cluster) agents() *agentapi.Client {
	b := c.bundle
	return agentapi.NewClient(b.Credentials(), b.Config().Ports.Agent, pki.AccessOf(b.State).CheckRevoked)
}

// askAgent returns the report of the agent on that member's host.
func (c *cluster) askAgent(ctx context.Context, m state.Member) (state.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, c.bundle.State.Timing().HostReport())
	defer cancel()
	agents := c.agents()
	defer agents.Close()
	return agentapi.Report.Call(ctx, agents.To(m.Name, m.Address), state.ReportRequest{})
}

func (c *cluster) Migration(ctx context.Context, of state.Member) (*state.Migration, error) {
	report, err := c.askAgent(ctx, of)
	return report.State.Migration, err
}

// MoveLeader has every etcdpivot member hold its writes meanwhile.
func (c *cluster) MoveLeader(ctx context.Context, to string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*c.bundle.State.Timing().Step())
	defer cancel()
	agents := c.agents()
	defer agents.Close()
	c.report.Progress(fmt.Sprintf("Moving leadership to %s.", to))
	err := wake.Until(ctx, service.PollInterval, func() error {
		found, err := c.read(ctx)
		successor, _ := found.Member(to)
		leader := slices.IndexFunc(found.Members, func(m members.Member) bool { return m.ID == found.Leader })
		if err != nil || found.Leader == successor.ID {
			return err
		} else if leader < 0 {
			return errors.New("there is no leader")
		}
		hold := agentapi.WriteHold{Fence: state.Fence{Cluster: c.bundle.State.Cluster, Term: found.Term}}
		for _, m := range found.Members {
			if m.Ours {
				hold.Hosts = append(hold.Hosts, agents.To(m.Name, m.Address))
			}
		}
		return hold.During(ctx, func() error { return c.client.MoveLeader(ctx, found.Members[leader], successor) })
	})
	if err != nil {
		return fmt.Errorf("leadership did not move to %s: %w", to, err)
	}
	return nil
}

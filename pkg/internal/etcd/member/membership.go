package member

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// asLeader proposes only while this member still leads in the term that the step was decided in.
// etcd would otherwise forward a deposed leader's proposal to its successor.
func (m *member) asLeader(fence state.Fence, propose func() error) error {
	if !m.leads() || m.etcd.Term() != fence.Term {
		return fail.Stale.Errorf("leadership has changed since term %d", fence.Term)
	}
	return propose()
}

func (m *member) reconfigure(fence state.Fence, propose func() ([]*membership.Member, error)) error {
	err := m.asLeader(fence, func() error {
		_, err := propose()
		return err
	})
	switch {
	case errors.Is(err, etcderrors.ErrUnhealthy):
		return fail.NotYet.Errorf("etcd allows it once the voters have been connected for %s", plan.EtcdSettleTime)
	case errors.Is(err, etcderrors.ErrLearnerNotReady), errors.Is(err, etcderrors.ErrNotEnoughStartedMembers):
		return fail.NotYet.Wrap(err)
	}
	return err
}

func (m *member) peerURLs(addr netip.Addr) types.URLs {
	return types.URLs{urlOf(addr, m.host.Ports.Peer)}
}

func (m *member) addLearner(ctx context.Context, req state.Fenced[netip.Addr]) error {
	return m.reconfigure(req.Fence, func() ([]*membership.Member, error) {
		// etcd salts the ID with the time in seconds. The log index keeps a quick second add from reusing a removed ID.
		salt := fmt.Sprint(req.Fence.Cluster.ID, m.etcd.AppliedIndex())
		return m.etcd.AddMember(ctx, *membership.NewMemberAsLearner("", m.peerURLs(req.Value), salt, new(time.Now())))
	})
}

func (m *member) promote(ctx context.Context, req state.Fenced[api.ID]) error {
	return m.reconfigure(req.Fence, func() ([]*membership.Member, error) { return m.etcd.PromoteMember(ctx, uint64(req.Value)) })
}

func (m *member) remove(ctx context.Context, req state.Fenced[api.ID]) error {
	return m.reconfigure(req.Fence, func() ([]*membership.Member, error) { return m.etcd.RemoveMember(ctx, uint64(req.Value)) })
}

func (m *member) readdress(ctx context.Context, req state.Fenced[state.Member]) error {
	moved := membership.Member{ID: types.ID(req.Value.ID)}
	moved.PeerURLs, moved.IsLearner = m.peerURLs(req.Value.Address).StringSlice(), req.Value.Learner
	return m.reconfigure(req.Fence, func() ([]*membership.Member, error) { return m.etcd.UpdateMember(ctx, moved) })
}

func (m *member) transfer(ctx context.Context, req state.Fenced[api.ID]) error {
	return m.asLeader(req.Fence, func() error {
		ctx, cancel := context.WithTimeout(ctx, timing.Of(m.settings.Timing).Transfer())
		defer cancel()
		changed, failed := m.etcd.LeaderChangedNotify(), make(chan error, 1)
		// MoveLeader polls for the result only every 100 ms, and writes would be held that long.
		go func() { failed <- m.etcd.MoveLeader(ctx, m.etcd.Lead(), uint64(req.Value)) }()
		select {
		case <-changed:
			return nil
		case err := <-failed:
			return err
		}
	})
}

package supervisor

import (
	"context"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// idleRecheck is how often a host that waits to join looks at its data directory again.
const idleRecheck = 5 * time.Second

// invitation is a Join step on its way to the goroutine that may act on it.
type invitation struct {
	state.Fenced[state.Invitation]
	recorded chan error
}

func (s *Supervisor) awaitInvitation(ctx context.Context) error {
	epoch := s.store.Adopted.Epoch()
	if err := s.ensureIdle(ctx); err != nil {
		return err
	}
	s.setPhase(state.NoData, nil)
	select {
	case inv := <-s.invitations:
		// This is checked here, since an invitation may have waited through that member's whole life.
		record, err := s.store.Facts().RecordInvitation(inv.Fence.Cluster, inv.Value.Member)
		if err != nil {
			inv.recorded <- err
			return nil //nolint:nilerr // The refusal is the leader's to handle, and does not block this host.
		}
		if err = s.store.SetRecord(record.Succeeding(s.store.Record(), fault.Now())); err == nil {
			s.setPhase(state.Starting, nil)
			fault.Point("invited")
		}
		if inv.recorded <- err; err != nil {
			return err
		}
		return s.runMember(ctx, process.Launch{Sponsor: inv.Value.Sponsor})
	case <-s.idle.Exited():
		s.idle = nil
	case <-s.store.Adopted.Since(epoch):
	case <-time.After(idleRecheck):
	case <-ctx.Done():
	}
	return nil
}

// Invite has a host with no data start as that learner. It returns once the host has recorded the member's ID.
func (s *Supervisor) Invite(ctx context.Context, step state.Fenced[state.Invitation]) error {
	inv := invitation{step, make(chan error, 1)}
	select {
	case s.invitations <- inv:
		return <-inv.recorded
	case <-ctx.Done():
		return ctx.Err()
	}
}

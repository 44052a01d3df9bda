package member

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/lease"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// renewLimit is how long a change of leader waits for the renewals, of which renewWidth run at once.
	renewLimit, renewWidth = 500 * time.Millisecond, 128
)

// clearCheckpoints prepares the leases for a leader that makes no checkpoints: stock etcd, or the previous release. Such a
// leader never clears one, and so would renew a lease only for what was left of it then. A renewal here clears it, and gives
// the lease its whole TTL, as that change of leader always has.
func (m *member) clearCheckpoints(ctx context.Context) {
	if p := m.policy.Load(); !m.leads() || p.Migration == nil && p.Level >= state.LevelIntegrity {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, renewLimit)
	defer cancel()
	go func() {
		defer cancel()
		var renewing errgroup.Group
		renewing.SetLimit(renewWidth)
		all, _ := m.etcd.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
		for _, l := range all.GetLeases() {
			renewing.Go(func() error {
				_, err := m.etcd.LeaseRenew(ctx, lease.LeaseID(l.ID))
				return err
			})
		}
		// A lease that has expired meanwhile needs nothing.
		_ = renewing.Wait()
	}()
	<-ctx.Done()
}

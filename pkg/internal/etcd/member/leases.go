package member

import (
	"context"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

const (
	// renewLimit is how long a change of leader waits for the renewals, of which renewWidth run at once.
	renewLimit, renewWidth = 500 * time.Millisecond, 128

	// etcdCheckpoints is etcd's own interval, which package embed cannot change. It makes none for a shorter lease.
	etcdCheckpoints = 5 * time.Minute
	firstCheckpoint = 5 * time.Second
	// checkpointBatch is small, because a checkpoint misses a renewal that comes between its reading and its commit.
	checkpointBatch = 64
)

// allLeadersCheckpoint is false while stock etcd or the previous release may lead next.
func (m *member) allLeadersCheckpoint() bool {
	p := m.policy.Load()
	return p.Migration == nil && p.Level >= state.LevelIntegrity
}

// checkpointEarly covers the start of a term, until the leader has changed. etcd makes its first checkpoint only after
// a whole interval, so no lease would run down while the terms are shorter than that.
func (m *member) checkpointEarly(ctx context.Context, changed <-chan struct{}) {
	for pause := firstCheckpoint; pause < etcdCheckpoints/2 && m.leads(); pause *= 2 {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			return
		case <-time.After(pause):
		}
		all, _ := m.etcd.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
		for batch := range slices.Chunk(all.GetLeases(), checkpointBatch) {
			if err := m.checkpoint(ctx, batch); err != nil {
				klog.InfoS("The leases wait for their next checkpoint", "reason", err)
				break
			}
		}
	}
}

// checkpoint proposes the same log entry as etcd does for that.
func (m *member) checkpoint(ctx context.Context, leases []*pb.LeaseStatus) error {
	// raft would keep the proposal until there is a leader again, however old it is by then.
	ctx, cancel := context.WithTimeout(ctx, timing.Of(m.settings.Timing).Election)
	defer cancel()
	var checkpoints []*pb.LeaseCheckpoint
	for _, l := range leases {
		// This fails for a lease that has ended meanwhile. It rounds down, and a checkpoint of 0 would restore the whole TTL.
		life, err := m.etcd.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: l.ID})
		if left := max(life.GetTTL(), 0) + 1; err == nil && left < life.GrantedTTL && life.GrantedTTL > int64(etcdCheckpoints.Seconds()) {
			checkpoints = append(checkpoints, &pb.LeaseCheckpoint{ID: l.ID, Remaining_TTL: left})
		}
	}
	if ctx.Err() != nil || len(checkpoints) == 0 || !m.leads() || !m.allLeadersCheckpoint() {
		return ctx.Err()
	}
	// etcd panics at an entry without a header. Nobody waits for the result, so the header needs no ID.
	entry, err := proto.Marshal(&pb.InternalRaftRequest{Header: &pb.RequestHeader{}, LeaseCheckpoint: &pb.LeaseCheckpointRequest{Checkpoints: checkpoints}})
	if err != nil {
		return err
	}
	proposal := localMessage(raftpb.MsgProp, api.ID(m.etcd.MemberID()))
	proposal.Entries = []*raftpb.Entry{{Data: entry}}
	return m.etcd.Process(ctx, proposal)
}

// clearCheckpoints prepares the leases for a leader that makes no checkpoints: stock etcd, or the previous release. Such a
// leader never clears one, and so would renew a lease only for what was left of it then. A renewal here clears it, and gives
// the lease its whole TTL, as that change of leader always has.
func (m *member) clearCheckpoints(ctx context.Context) {
	if !m.leads() || m.allLeadersCheckpoint() {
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

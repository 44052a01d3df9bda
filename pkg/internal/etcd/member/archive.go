package member

import (
	"context"
	"net/http"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// routeArchive serves what the archiver asks of a member.
func (m *member) routeArchive(mux *http.ServeMux) {
	agentapi.Changes.Handle(mux, func(ctx context.Context, req state.ChangesRequest) (state.Changes, error) {
		if own := api.ID(m.etcd.Cluster().ID()); own != req.Cluster {
			return state.Changes{}, fail.Stale.Errorf("the member belongs to cluster %s", own)
		}
		if m.Disowned() {
			return state.Changes{}, m.Vouch(ctx)
		}
		return changes.Read(m.etcd, req.From)
	})
	agentapi.Holds.Handle(mux, func(ctx context.Context, tip state.Tip) (bool, error) {
		if tip.Revision > m.etcd.KV().Rev() {
			// The member may only be behind.
			if _, err := m.etcd.Range(ctx, &pb.RangeRequest{Key: []byte(state.ProbeKey), CountOnly: true}); err != nil {
				return false, err
			}
		}
		if m.Disowned() {
			return false, m.Vouch(ctx)
		}
		return changes.Holds(m.etcd, tip), nil
	})
	agentapi.Digest.Handle(mux, func(ctx context.Context, revision int64) (uint64, error) {
		ctx, cancel := m.beginScan(ctx)
		defer cancel()
		sum, err := changes.Hash(ctx, m.etcd, revision)
		if err != nil {
			return 0, err
		}
		// A hash of damaged data would make every later point of the archive fail its check.
		return sum, m.Vouch(ctx)
	})
}

package server

import (
	"context"
	"encoding/json"
	"net/http"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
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
		if m.disowned() {
			return state.Changes{}, m.vouch(ctx)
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
		if m.disowned() {
			return false, m.vouch(ctx)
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
		return sum, m.vouch(ctx)
	})
}

// label stamps the database for the snapshot that the stream is about to carry, and tells its client.
func (m *member) label(stream grpc.ServerStream) error {
	origin := m.policy.Load().Origin
	if origin.ID != api.ID(m.etcd.Cluster().ID()) {
		return status.Error(codes.FailedPrecondition, "the member's cluster has been replaced")
	}
	label := backup.Label{Origin: dbfile.Stamp(m.etcd.Backend(), origin, api.ID(m.etcd.MemberID())), Tip: changes.TipAt(m.etcd, 0)}
	text, err := json.Marshal(label)
	if err != nil {
		return err
	}
	return stream.SetHeader(metadata.Pairs(backup.LabelHeader, string(text)))
}

package server

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/peer"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// BenchmarkNoLimits measures what the checks of limits and the audit trail add to a call whose certificate has no limits.
func BenchmarkNoLimits(b *testing.B) {
	const method = "/etcdserverpb.KV/Range"
	ctx, req := peer.NewContext(b.Context(), &peer.Peer{Addr: &pki.Peer{}}), &pb.RangeRequest{}
	for m := new(member); b.Loop(); {
		if err := m.checkLimits(ctx, callerOf(ctx), method, req); err != nil || isAdministrative(method, req) {
			b.Fatal(err)
		}
	}
}

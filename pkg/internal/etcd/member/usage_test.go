package member

import (
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func TestUsageCountsEveryPageWhileWritesAreBuffered(t *testing.T) {
	m := startMember(t)
	write := func(ops ...*pb.RequestOp) {
		_, err := m.etcd.Txn(t.Context(), &pb.TxnRequest{Success: ops})
		check(t, err)
	}
	const jobs = 1500
	for batch := range jobs / 100 {
		var ops []*pb.RequestOp
		for i := range 100 {
			ops = append(ops, put(fmt.Sprintf("/registry/jobs/default/%d-%d", batch, i), make([]byte, 100)))
		}
		write(ops...)
	}
	m.etcd.Backend().ForceCommit()
	for leases := 1; leases <= 5; leases++ {
		write(put("/registry/leases/node", nil))
		prefixes, err := m.usage(t.Context(), rpc.None{})
		check(t, err)
		if len(prefixes) != 2 || prefixes[0].Prefix != "/registry/jobs/" || prefixes[0].Revisions != jobs || prefixes[1].Revisions != leases {
			t.Fatalf("got %+v, want %d revisions of jobs and then %d of leases", prefixes, jobs, leases)
		}
	}
}

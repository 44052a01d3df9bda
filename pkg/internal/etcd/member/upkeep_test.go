package member

import (
	"strconv"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// The planner stays out of kube-apiserver's way by OthersCompactedAgo, so only another's compaction may reset it.
func TestAMemberTellsWhoCompacted(t *testing.T) {
	t.Parallel()
	m, ctx := startMember(t), t.Context()
	write := func(key, value string) int64 {
		resp, err := m.etcd.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
		check(t, err)
		return resp.Header.Revision
	}
	compact := func(revision int64) error {
		_, err := m.etcd.Compact(ctx, &pb.CompactionRequest{Revision: revision})
		return err
	}
	for _, c := range []struct {
		by      string
		compact func(revision int64) error
	}{
		{byAPIServer, func(revision int64) error {
			write(compactKey, strconv.FormatInt(revision, 10))
			return compact(revision)
		}},
		{byUs, func(revision int64) error {
			return m.compact(ctx, state.Fenced[int64]{Fence: state.Fence{Term: m.etcd.Term()}, Value: revision})
		}},
		{byOther, compact},
	} {
		revision, began := write("key", c.by), time.Now()
		check(t, c.compact(revision))
		var store state.Store
		for store.Compacted != revision || store.Compacting {
			report, err := m.report(ctx, rpc.None{})
			check(t, err)
			store = report.Store
		}
		// Both are counted to the same instant.
		if reset := store.OthersCompactedAgo == store.CompactedAgo; store.Compactor != c.by || reset == (c.by == byUs) || store.CompactedAgo > time.Since(began) {
			t.Errorf("after a compaction by %s: %+v", c.by, store)
		}
	}
}

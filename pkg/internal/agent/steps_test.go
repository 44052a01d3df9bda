package agent

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestTermOfAReplacedMemberDoesNotFenceTheRestoredCluster(t *testing.T) {
	old, restored := state.Identity{Lineage: 1, ID: 1}, state.Identity{Lineage: 1, Generation: 1, ID: 2}
	a := &Agent{record: state.Record{Cluster: old}, desired: state.ClusterState{Cluster: old}, memberState: process.State{Term: 7}}
	if err := a.admit(state.Fence{Cluster: old, Term: 6}); !fail.Stale.Is(err) {
		t.Errorf("a deposed leader: %v", err)
	}
	// The old member is not yet reaped.
	a.desired.Cluster = restored
	if err := a.admit(state.Fence{Cluster: old, Term: 7}); !fail.Stale.Is(err) {
		t.Errorf("the old cluster's leader: %v", err)
	}
	if err := a.admit(state.Fence{Cluster: restored, Term: 2}); err != nil {
		t.Errorf("the restored cluster's first leader: %v", err)
	}
}

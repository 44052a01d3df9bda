package agent

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
)

func TestTermOfAReplacedMemberDoesNotFenceTheRestoredCluster(t *testing.T) {
	old, restored := plan.Identity{Lineage: 1, ID: 1}, plan.Identity{Lineage: 1, Generation: 1, ID: 2}
	a := &Agent{record: bundle.Record{Cluster: old}, desired: plan.Desired{Cluster: old}, state: member.State{Term: 7}}
	if err := a.admit(plan.Fence{Cluster: old, Term: 6}); !fail.Stale.Is(err) {
		t.Errorf("a deposed leader: %v", err)
	}
	// The old member is not yet reaped.
	a.desired.Cluster = restored
	if err := a.admit(plan.Fence{Cluster: old, Term: 7}); !fail.Stale.Is(err) {
		t.Errorf("the old cluster's leader: %v", err)
	}
	if err := a.admit(plan.Fence{Cluster: restored, Term: 2}); err != nil {
		t.Errorf("the restored cluster's first leader: %v", err)
	}
}

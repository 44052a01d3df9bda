package host

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

var replaced, successor = state.Identity{Lineage: 1, ID: 1}, state.Identity{Lineage: 1, Generation: 1, ID: 2}

func TestTermOfAReplacedMemberDoesNotFenceTheRestoredCluster(t *testing.T) {
	f := Facts{Record: state.Record{Cluster: replaced}, State: state.ClusterState{Cluster: replaced}}
	latest, err := f.AdmitStep(state.Fence{}, 7, state.Fence{Cluster: replaced, Term: 6})
	if !fail.Stale.Is(err) {
		t.Errorf("a deposed leader: %v", err)
	}
	// The old member has not yet ended.
	f.State.Cluster = successor
	if latest, err = f.AdmitStep(latest, 7, state.Fence{Cluster: replaced, Term: 7}); !fail.Stale.Is(err) {
		t.Errorf("the old cluster's leader: %v", err)
	}
	if _, err := f.AdmitStep(latest, 7, state.Fence{Cluster: successor, Term: 2}); err != nil {
		t.Errorf("the restored cluster's first leader: %v", err)
	}
}

func TestRecoveryIsRefusedOnceTheQuorumIsBack(t *testing.T) {
	f := Facts{Name: "cp-1", Record: state.Record{Cluster: replaced}, State: state.ClusterState{Cluster: replaced}}
	d := state.ClusterState{Cluster: successor, Restore: &state.Restore{Host: "cp-1"}}
	if commits, err := f.AdmitRestore(d, RestoreFacts{HasQuorum: true}); commits || !fail.Unsafe.Is(err) {
		t.Errorf("with a quorum: %t, %v", commits, err)
	}
	if commits, err := f.AdmitRestore(d, RestoreFacts{}); !commits || err != nil {
		t.Errorf("without one: %t, %v", commits, err)
	}
}

func TestFoundingEndsAtWordOfAnotherCluster(t *testing.T) {
	f := Facts{}
	f.Record = f.RecordFounding(9, 10, "token", false)
	if record, err := f.RecordStarted(); err != nil || record.FoundingToken != "" {
		t.Errorf("undisturbed: %+v, %v", record, err)
	}
	f.State.Cluster = replaced
	if _, err := f.RecordStarted(); err == nil {
		t.Error("it goes on to found a second cluster")
	}
}

// Otherwise a rollback, which restores a snapshot from before the upgrade, would be refused for the data that it replaces.
func TestEtcdVersionIsForgottenWithTheDataThatItDescribes(t *testing.T) {
	f := Facts{Record: state.Record{Cluster: replaced, MemberID: 5, Etcd: "3.8"}, State: state.ClusterState{Cluster: successor}}
	invited, err := f.RecordInvitation(successor, 6)
	if err != nil || invited.Etcd != "" {
		t.Errorf("after an invitation: %q, %v", invited.Etcd, err)
	}
	if got := f.RecordFounding(9, 10, "token", false).Etcd; got != "" {
		t.Errorf("after a founding: %q", got)
	}
	f.State.Restore = &state.Restore{Digest: "digest"}
	if got := f.RecordRestore().Etcd; got != "" {
		t.Errorf("after a restore: %q", got)
	}
	f.State.Restore = &state.Restore{}
	if got := f.RecordRestore().Etcd; got != "3.8" {
		t.Errorf("after a recovery, which keeps the data: %q", got)
	}
}

package hoststate

import (
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestStateOfALaterReleaseIsRefused(t *testing.T) {
	later := state.ClusterState{Cluster: state.Identity{Lineage: 1, ID: 1}, Version: 1, Level: state.CurrentLevel + 1}
	b := &bundle.Bundle{Dir: bundle.Dir(t.TempDir()), HostName: "cp-1"}
	hooks := Hooks{Adopting: func() {}, Changed: func() {}}
	store, err := Open(b, "", hooks)
	if err != nil {
		t.Fatal(err)
	}
	store.Adopt(later)
	if err := store.Confirm(later); err == nil || !strings.Contains(err.Error(), "upgrade it") || store.State().Cluster.Known() {
		t.Errorf("the host runs by %+v, and says %v", store.State(), err)
	}
	b.State = later
	if _, err := Open(b, "", hooks); err == nil || !strings.Contains(err.Error(), "upgrade it") {
		t.Errorf("an agent that starts on that state says %v", err)
	}
}

// Package hosttest gives the tests of the agent's components a host's store on a rendered bundle.
package hosttest

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Cluster is the one that Pinned names.
var Cluster = state.Identity{Lineage: 1, ID: 1}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// New renders three nodes on loopback addresses, and opens the store of cp-2, which has never been a member.
func New(t *testing.T) *hoststate.Store {
	cfg := &api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: "test", Bootstrap: api.Bootstrap{Node: "cp-1"}}
	for n := byte(1); n <= 3; n++ {
		cfg.Nodes = append(cfg.Nodes, api.Node{Name: fmt.Sprint("cp-", n), Address: netip.AddrFrom4([4]byte{127, 0, 0, n}), Storage: api.Volume{DataDir: t.TempDir()}})
	}
	cfg.Publish.Enabled = new(false)
	cfg.Default()
	out := render.Out(t.TempDir())
	Must(t, out.All(cfg))
	return Open(t, out.Host("cp-2"))
}

// Open reads a host's store from disk, as a restart does.
func Open(t *testing.T, dir bundle.Dir) *hoststate.Store {
	b, err := hoststate.OpenBundle(string(dir), "")
	Must(t, err)
	store, err := hoststate.Open(b, "", hoststate.Hooks{Adopting: func() {}, Changed: func() {}})
	Must(t, err)
	return store
}

// Pinned returns the store's cluster state as a leader of Cluster would write it in that version.
func Pinned(store *hoststate.Store, version uint64) state.ClusterState {
	d := store.State()
	d.Cluster, d.Term, d.Version = Cluster, 2, version
	return d
}

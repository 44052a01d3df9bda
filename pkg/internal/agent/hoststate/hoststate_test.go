package hoststate_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func report(store *hoststate.Store) (r state.Report) {
	store.Describe(&r)
	return r
}

// breakFile makes a file unwritable: not even root can rename a file over a directory.
func breakFile(t *testing.T, path string) (repair func()) {
	hosttest.Must(t, errors.Join(os.RemoveAll(path), os.MkdirAll(path, 0o700)))
	return func() { hosttest.Must(t, os.Remove(path)) }
}

func TestOnlyANewerStateOfThePinnedClusterIsAdopted(t *testing.T) {
	store := hosttest.New(t)
	hosttest.Must(t, store.Confirm(hosttest.Pinned(store, 5)))
	store.Adopt(hosttest.Pinned(store, 4))
	foreign := hosttest.Pinned(store, 9)
	foreign.Cluster = state.Identity{Lineage: 7, ID: 7}
	store.Adopt(foreign)
	for when, s := range map[string]*hoststate.Store{"in force": store, "after a restart": hosttest.Open(t, store.Bundle.Dir)} {
		if d := s.State(); d.Version != 5 || d.Cluster != hosttest.Cluster {
			t.Errorf("%s: version %d of cluster %s", when, d.Version, d.Cluster.ID)
		}
	}
}

func TestStateThatCannotBeWrittenIsInForceButNotConfirmed(t *testing.T) {
	store := hosttest.New(t)
	hosttest.Must(t, store.Confirm(hosttest.Pinned(store, 1)))
	repair := breakFile(t, string(store.Bundle.StateFile()))
	if err := store.Confirm(hosttest.Pinned(store, 2)); !strings.Contains(fmt.Sprint(err), "cannot write") {
		t.Errorf("Confirm returned %v", err)
	}
	if r := report(store); r.State.Version != 1 || r.Unsaved == nil || r.Unsaved.Version != 2 || len(r.Notes) != 1 {
		t.Errorf("the report has version %d, %v unsaved, and the notes %q", r.State.Version, r.Unsaved, r.Notes)
	}
	repair()
	hosttest.Must(t, store.Confirm(hosttest.Pinned(store, 3)))
	if r := report(store); r.Unsaved != nil || len(r.Notes) != 0 {
		t.Errorf("after the repair the report has %v unsaved, and the notes %q", r.Unsaved, r.Notes)
	}
}

func TestRecordThatCannotBeWrittenIsNotActedOn(t *testing.T) {
	store := hosttest.New(t)
	breakFile(t, string(store.Bundle.RecordFile()))
	if err := store.SetRecord(state.Record{MemberID: 3}); err == nil || store.Record().MemberID != 0 {
		t.Errorf("SetRecord returned %v, and the record has member %s", err, store.Record().MemberID)
	}
}

func TestRestoreIsRefusedByAFirstHostThatCannotRecordIt(t *testing.T) {
	store := hosttest.New(t)
	hosttest.Must(t, store.Confirm(hosttest.Pinned(store, 1)))
	addr := store.State().Config.Nodes[1].Address
	d := store.State().Restored(state.Restore{Host: store.Name(), Address: addr}, 2, time.Now())
	repair := breakFile(t, string(store.Bundle.StateFile()))
	if err := store.BeginRestore(d, host.RestoreFacts{Address: addr}); !fail.Unsafe.Is(err) || store.State().Cluster != hosttest.Cluster {
		t.Errorf("BeginRestore returned %v, and the host follows cluster %s", err, store.State().Cluster.ID)
	}
	repair()
	hosttest.Must(t, store.BeginRestore(d, host.RestoreFacts{Address: addr}))
	if got := hosttest.Open(t, store.Bundle.Dir).State().Cluster; got != d.Cluster {
		t.Errorf("after a restart the host follows cluster %s", got.ID)
	}
}

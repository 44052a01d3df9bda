package datadir_test

import (
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
)

var (
	prod     = plan.Identity{Lineage: 0xc1, ID: 0xc1}
	restored = plan.Identity{Lineage: 0xc1, Generation: 1, ID: 0xc2}
	other    = plan.Identity{Lineage: 0xee, ID: 0xee}
)

// veteran is cp-1, member a1 of prod, with intact data and a quorum that lists it.
func veteran() datadir.Facts {
	return datadir.Facts{
		Host:    "cp-1",
		Desired: plan.Desired{Cluster: prod, Config: api.Cluster{Name: "prod", Nodes: []api.Node{{Name: "cp-1"}, {Name: "cp-2"}, {Name: "cp-3"}}}},
		Record:  bundle.Record{Cluster: prod, MemberID: 0xa1},
		Dir:     datadir.Contents{Path: "/data", State: datadir.Intact, Cluster: prod.ID, Member: 0xa1},
		Quorum:  &datadir.Quorum{Members: []plan.Member{{ID: 0xa1, Name: "cp-1"}, {ID: 0xa2, Name: "cp-2"}, {ID: 0xa3, Name: "cp-3"}}},
		Witness: "cp-2",
	}
}

// twists are the ways in which a host can differ from the veteran.
var twists = map[string]func(*datadir.Facts){
	"empty":         func(f *datadir.Facts) { f.Dir = datadir.Contents{Path: "/data", State: datadir.Empty} },
	"corrupt":       func(f *datadir.Facts) { f.Dir.State, f.Dir.Problem = datadir.Corrupt, "torn" },
	"nameless":      func(f *datadir.Facts) { f.Dir.Cluster, f.Dir.Member = 0, 0 },
	"locked":        func(f *datadir.Facts) { f.Dir = datadir.Contents{State: datadir.Unusable, Problem: "it is locked"} },
	"other-cluster": func(f *datadir.Facts) { f.Dir.Cluster = other.ID },
	"other-node":    func(f *datadir.Facts) { f.Dir.Member = 0xa2 },
	"other-record":  func(f *datadir.Facts) { f.Record.Cluster = other },
	"no-record":     func(f *datadir.Facts) { f.Record = bundle.Record{} },
	"no-quorum":     func(f *datadir.Facts) { f.Quorum = nil },
	"witness":       func(f *datadir.Facts) { f.Witness = "cp-2" },
	"removed":       func(f *datadir.Facts) { f.Quorum.Members = f.Quorum.Members[1:] },
	"unwanted":      func(f *datadir.Facts) { f.Desired.Config.Nodes = f.Desired.Config.Nodes[1:] },
	"restored":      func(f *datadir.Facts) { f.Desired.Cluster = restored },
	"alone":         func(f *datadir.Facts) { f.Desired.Config.Nodes = f.Desired.Config.Nodes[:1] },
	"seed": func(f *datadir.Facts) {
		f.Desired.Seed = &plan.Seed{Host: "cp-1", Fence: []string{"cp-1", "cp-2", "cp-3"}, Need: 2}
	},
	"fenced":         func(f *datadir.Facts) { f.Stopped = []string{"cp-3"} },
	"restored-again": func(f *datadir.Facts) { f.Desired = f.Desired.Refounded(*f.Desired.Seed, 0xc3, time.Time{}) },
	"planted":        func(f *datadir.Facts) { f.Dir.Cluster = restored.ID },
	"revoked":        func(f *datadir.Facts) { f.Revoked = true },
	"installed":      func(f *datadir.Facts) { f.Desired.Installed = true },
	"retired":        func(f *datadir.Facts) { f.Record.Retired = true },
	"bootstrap":      func(f *datadir.Facts) { f.Host = api.BootstrapName },
	"founder":        func(f *datadir.Facts) { f.Desired.Config.Bootstrap.Node = "cp-1" },
	"founding":       func(f *datadir.Facts) { f.Record.FoundingToken = "token" },
	"told":           func(f *datadir.Facts) { f.Disowned = f.Dir.Label() },
	"told-wrongly":   func(f *datadir.Facts) { f.Disowned = 0x123 },
	"unpinned":       func(f *datadir.Facts) { f.Desired.Cluster, f.Quorum, f.Witness = plan.Identity{}, nil, "" },
}

func TestDecide(t *testing.T) {
	for _, tc := range []struct {
		given string
		want  datadir.Action
		why   string
	}{
		// Empty.
		{"empty no-record unpinned", datadir.Join, "/data is empty"},
		{"empty no-record", datadir.Join, "/data is empty"},
		// Ours, and still a member.
		{"", datadir.Start, "still a member"},
		{"no-record", datadir.Start, "still a member"},
		{"told", datadir.Start, "still a member"},
		// Ours, but removed or left behind by a restore.
		{"removed", datadir.SetAside, "member a1 has been removed"},
		{"removed empty", datadir.Join, "empty"},
		{"removed empty unwanted", datadir.Retire, "not in the config"},
		{"restored", datadir.SetAside, "c1 has been replaced by c2"},
		{"revoked", datadir.Retire, "revoked"},
		// Another cluster's or another node's.
		{"other-cluster", datadir.Refuse, "cluster ee, not prod (c1); nothing was changed"},
		{"other-cluster corrupt", datadir.Refuse, "etcdpivot set-aside ee"},
		{"other-cluster other-record", datadir.Refuse, "cluster ee, not prod (c1)"},
		{"other-cluster no-record unpinned bootstrap", datadir.Refuse, "cluster ee, not prod"},
		{"other-cluster told-wrongly", datadir.Refuse, "set-aside ee"},
		{"other-cluster told", datadir.SetAside, "the operator said to"},
		{"other-node", datadir.Refuse, "of cp-2 (member a2), not of cp-1"},
		{"other-node corrupt", datadir.Refuse, "of cp-2 (member a2), not of cp-1"},
		{"other-node told", datadir.SetAside, "the operator said to"},
		// Corrupt.
		{"corrupt", datadir.SetAside, "damaged (torn)"},
		{"corrupt nameless", datadir.SetAside, "have a quorum"},
		{"corrupt no-quorum", datadir.Wait, "may be the last copy"},
		{"corrupt no-quorum told", datadir.Wait, "may be the last copy"},
		{"corrupt no-quorum founding", datadir.Wait, "may be the last copy"},
		{"corrupt nameless no-record", datadir.Refuse, "set-aside bad"},
		{"corrupt nameless no-record told", datadir.SetAside, "the operator said to"},
		// Empty, although the record says member.
		{"empty", datadir.Join, "empty"},
		{"empty no-quorum", datadir.Wait, "if its disk is not mounted"},
		{"empty unpinned founder", datadir.Wait, "has been member a1"},
		// Locked, read-only or full.
		{"locked", datadir.Refuse, "it is locked"},
		{"locked told", datadir.Refuse, "it is locked"},
		// The cluster is out of reach.
		{"no-quorum", datadir.Start, "this host's"},
		{"no-quorum no-record", datadir.Wait, "no quorum answers"},
		{"no-quorum other-node", datadir.Wait, "member a2"},
		{"no-quorum no-record installed alone", datadir.Start, "no other node"},
		{"no-quorum no-record installed alone restored planted", datadir.Start, "no other node"},
		// A restore is under way.
		{"restored no-quorum", datadir.Wait, "the old data stays"},
		{"restored no-quorum seed", datadir.Wait, "until 2 of cp-1, cp-2, cp-3 have stopped"},
		{"restored no-quorum seed planted", datadir.Wait, "have stopped"},
		{"restored no-quorum seed fenced", datadir.Sow, "fenced"},
		{"restored no-quorum seed fenced corrupt", datadir.Sow, "fenced"},
		{"restored no-quorum seed fenced empty", datadir.Sow, "fenced"},
		{"restored no-quorum seed fenced planted", datadir.Start, "in place"},
		{"restored no-quorum seed fenced other-cluster", datadir.Refuse, "cluster ee"},
		{"restored no-quorum seed fenced planted restored-again", datadir.Sow, "fenced"},
		{"restored seed fenced", datadir.SetAside, "has been replaced"},
		// One cluster.
		{"empty no-record unpinned bootstrap", datadir.Found, "no host that answers"},
		{"empty no-record unpinned founder", datadir.Found, "no host that answers"},
		{"empty no-record unpinned founder witness", datadir.Wait, `"Reusing a host"`},
		{"empty no-record no-quorum founder", datadir.Join, "empty"},
		{"empty unpinned founder founding", datadir.Found, "cut short"},
		{"empty unpinned founder founding witness", datadir.Wait, "founds no second one"},
		{"empty no-quorum founder founding other-record", datadir.Join, "empty"},
		{"other-cluster founder founding other-record", datadir.SetAside, "ee has been replaced by c1"},
		{"corrupt nameless unpinned founder founding", datadir.SetAside, "cut short"},
		{"unpinned founder founding", datadir.Start, "this host's"},
		// The bootstrap host comes back.
		{"bootstrap", datadir.Start, "still a member"},
		{"bootstrap removed", datadir.Retire, "has been removed"},
		{"bootstrap no-quorum installed", datadir.Retire, "has been removed"},
		{"bootstrap empty unpinned retired", datadir.Retire, "has been removed"},
	} {
		f := veteran()
		for twist := range strings.FieldsSeq(tc.given) {
			twists[twist](&f)
		}
		if got := datadir.Decide(f); got.Action != tc.want || !strings.Contains(got.Why, tc.why) {
			t.Errorf("given %s\n got %s: %s\nwant %s: %s", tc.given, got.Action, got.Why, tc.want, tc.why)
		}
	}
}

func TestWhatWasHeardBeforeARestoreDoesNotCountAfterIt(t *testing.T) {
	old := plan.Desired{Cluster: prod}
	f := datadir.Facts{
		Host: "cp-1", Desired: old, Record: bundle.Record{Cluster: prod, MemberID: 0xa1},
		Dir:    datadir.Contents{State: datadir.Intact, Cluster: prod.ID, Member: 0xa1},
		Quorum: &datadir.Quorum{Members: []plan.Member{{ID: 0xa1, Name: "cp-1"}}}, Stopped: []string{"cp-2"},
	}
	for seed, want := range map[string]string{"cp-1": "waits until 2 of", "cp-3": "the old data stays"} {
		restored := old.Refounded(plan.Seed{Host: seed, Fence: []string{"cp-1", "cp-2", "cp-3"}, Need: 2}, 0xbeef, time.Unix(1, 0))
		if v := datadir.Decide(f.Under(restored)); v.Action != datadir.Wait || !strings.Contains(v.Why, want) {
			t.Errorf("with the seed on %s: got %+v, want to wait", seed, v)
		}
	}
}

func TestDataOfARestoreThatNeverServedIsTheHostsOwn(t *testing.T) {
	first := plan.Identity{Lineage: 0xc1, ID: 0xc1}
	f := datadir.Facts{
		Host: "cp-1", Record: bundle.Record{Cluster: first, MemberID: 0xa1, Restoring: 0xc2},
		// The second recovery never heard of the first.
		Desired: plan.Desired{Cluster: first}.Refounded(plan.Seed{Host: "cp-2"}, 0xc3, time.Unix(9, 0)),
		Dir:     datadir.Contents{State: datadir.Intact, Cluster: 0xc2, Member: 0xa2}, Quorum: &datadir.Quorum{},
	}
	if v := datadir.Decide(f); v.Action != datadir.SetAside {
		t.Errorf("got %+v", v)
	}
}

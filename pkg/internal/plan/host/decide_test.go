package host

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

var (
	prod     = state.Identity{Lineage: 0xc1, ID: 0xc1}
	restored = state.Identity{Lineage: 0xc1, Generation: 1, ID: 0xc2}
	other    = state.Identity{Lineage: 0xee, ID: 0xee}
)

// veteran is cp-1, member a1 of prod, with intact data and a quorum that lists it.
func veteran() Facts {
	return Facts{
		Name:    "cp-1",
		State:   state.ClusterState{Cluster: prod, Config: api.Cluster{Name: "prod", Nodes: []api.Node{{Name: "cp-1"}, {Name: "cp-2"}, {Name: "cp-3"}}}},
		Record:  state.Record{Cluster: prod, MemberID: 0xa1},
		Dir:     Data{Path: "/data", State: Intact, Cluster: prod.ID, Member: 0xa1},
		Quorum:  &Quorum{Members: []state.Member{{ID: 0xa1, Name: "cp-1"}, {ID: 0xa2, Name: "cp-2"}, {ID: 0xa3, Name: "cp-3"}}},
		Witness: "cp-2",
	}
}

// twists are the ways in which a host can differ from the veteran.
var twists = map[string]func(*Facts){
	"empty":         func(f *Facts) { f.Dir = Data{Path: "/data", State: Empty} },
	"corrupt":       func(f *Facts) { f.Dir.State, f.Dir.Problem = Corrupt, "torn" },
	"nameless":      func(f *Facts) { f.Dir.Cluster, f.Dir.Member = 0, 0 },
	"locked":        func(f *Facts) { f.Dir = Data{State: Unusable, Problem: "it is locked"} },
	"other-cluster": func(f *Facts) { f.Dir.Cluster = other.ID },
	"other-node":    func(f *Facts) { f.Dir.Member = 0xa2 },
	"other-record":  func(f *Facts) { f.Record.Cluster = other },
	"no-record":     func(f *Facts) { f.Record = state.Record{} },
	"no-quorum":     func(f *Facts) { f.Quorum = nil },
	"witness":       func(f *Facts) { f.Witness = "cp-2" },
	"removed":       func(f *Facts) { f.Quorum.Members = f.Quorum.Members[1:] },
	"unwanted":      func(f *Facts) { f.State.Config.Nodes = f.State.Config.Nodes[1:] },
	"restored":      func(f *Facts) { f.State.Cluster = restored },
	"alone":         func(f *Facts) { f.State.Config.Nodes = f.State.Config.Nodes[:1] },
	"seed": func(f *Facts) {
		f.State.Restore = &state.Restore{Host: "cp-1", Fence: []string{"cp-1", "cp-2", "cp-3"}, Need: 2}
	},
	"fenced":         func(f *Facts) { f.Stopped = []string{"cp-3"} },
	"restored-again": func(f *Facts) { f.State = f.State.Restored(*f.State.Restore, 0xc3, time.Time{}) },
	"planted":        func(f *Facts) { f.Dir.Cluster = restored.ID },
	"revoked":        func(f *Facts) { f.Revoked = true },
	"installed":      func(f *Facts) { f.State.Installed = true },
	"retired":        func(f *Facts) { f.Record.Retired = true },
	"bootstrap":      func(f *Facts) { f.Name = api.BootstrapName },
	"founder":        func(f *Facts) { f.State.Config.Bootstrap.Node = "cp-1" },
	"founding":       func(f *Facts) { f.Record.FoundingToken = "token" },
	"told":           func(f *Facts) { f.SetAsideLabel = f.Dir.Label() },
	"told-wrongly":   func(f *Facts) { f.SetAsideLabel = 0x123 },
	"migrating":      func(f *Facts) { f.State.Migration = &state.Migration{Members: veteran().Quorum.Members} },
	"rejoined":       func(f *Facts) { f.Record.MemberID, f.Dir.Member = 0xb1, 0xb1 },
	"cold":           func(f *Facts) { f.Cold = true },
	"addressed": func(f *Facts) {
		for _, n := range f.State.Config.Nodes {
			f.State = f.State.WithEnrolment(state.Enrolment{Name: n.Name, Address: netip.MustParseAddr("10.0.0.1")})
		}
	},
	"waited":        func(f *Facts) { f.Waited = patience },
	"one-answered":  func(f *Facts) { f.Answered = []string{"cp-2"} },
	"other-runs":    func(f *Facts) { f.OtherRuns = true },
	"others-absent": func(f *Facts) { f.Absent = []string{"cp-2", "cp-3"} },
	"was-alone":     func(f *Facts) { f.Record.Alone = true },
	"claimed":       func(f *Facts) { f.Claim = state.Claim{Host: "cp-2", Cluster: other, Installed: true} },
	"provisional":   func(f *Facts) { f.State.Provisional, f.Record.Provisional = true, true },
	"displaced":     func(f *Facts) { f.State.Cluster, f.State.Provisional = other, false },
	"served-on":     func(f *Facts) { f.Record.ServedAt = time.Unix(int64(restored.Generation), 0).Add(time.Minute) },
	"lacks-entries": func(f *Facts) { f.Dir.LacksEntries = true },
	"outvoted":      func(f *Facts) { f.State.Differences = state.Differences{{Host: f.Name, Member: 0xa1, Outvoted: true}} },
	"unpinned":      func(f *Facts) { f.State.Cluster, f.Quorum, f.Witness = state.Identity{}, nil, "" },
}

func TestDecide(t *testing.T) {
	for _, tc := range []struct {
		given string
		want  Action
		why   string
	}{
		// Empty.
		{"empty no-record unpinned", Join, "/data is empty"},
		{"empty no-record", Join, "/data is empty"},
		// Ours, and still a member.
		{"", Start, "still a member"},
		{"no-record", Start, "still a member"},
		{"told", Start, "still a member"},
		// Ours, but removed or left behind by a restore.
		{"removed", SetAside, "member a1 has been removed"},
		{"removed empty", Join, "empty"},
		{"removed empty unwanted", Retire, "not in the config"},
		{"restored", SetAside, "c1 has been replaced by c2"},
		{"revoked", Retire, "revoked"},
		// Another cluster's or another node's.
		{"other-cluster", Refuse, "cluster ee, not prod (c1); nothing was changed"},
		{"other-cluster corrupt", Refuse, "etcdpivot set-aside ee"},
		{"other-cluster other-record", Refuse, "cluster ee, not prod (c1)"},
		{"other-cluster no-record unpinned bootstrap", Refuse, "cluster ee, not prod"},
		{"other-cluster told-wrongly", Refuse, "set-aside ee"},
		{"other-cluster told", SetAside, "the operator said to"},
		{"other-node", Refuse, "of cp-2 (member a2), not of cp-1"},
		{"other-node corrupt", Refuse, "of cp-2 (member a2), not of cp-1"},
		{"other-node told", SetAside, "the operator said to"},
		// Corrupt.
		{"corrupt", SetAside, "damaged (torn)"},
		{"corrupt nameless", SetAside, "have a quorum"},
		{"corrupt no-quorum", Wait, "may be the last copy"},
		{"corrupt no-quorum told", Wait, "may be the last copy"},
		{"corrupt no-quorum founding", Wait, "may be the last copy"},
		{"corrupt nameless no-record", Refuse, "set-aside bad"},
		{"corrupt nameless no-record told", SetAside, "the operator said to"},
		// Empty, although the record says member.
		{"empty", Join, "empty"},
		{"empty no-quorum", Wait, "if its disk is not mounted"},
		{"empty unpinned founder", Wait, "has been member a1"},
		// Locked, read-only or full.
		{"locked", Refuse, "it is locked"},
		{"locked told", Refuse, "it is locked"},
		// The cluster is out of reach.
		{"no-quorum", Start, "this host's"},
		{"no-quorum no-record", Wait, "no quorum answers"},
		{"no-quorum other-node", Wait, "member a2"},
		{"no-quorum no-record installed alone", Start, "no other node"},
		{"no-quorum no-record installed alone restored planted", Start, "no other node"},
		// A restore is under way.
		{"restored no-quorum", Wait, "the old data stays"},
		{"restored no-quorum seed", Wait, "until 2 of cp-1, cp-2, cp-3 have stopped"},
		{"restored no-quorum seed planted", Wait, "have stopped"},
		{"restored no-quorum seed fenced", StartRestored, "fenced"},
		{"restored no-quorum seed fenced corrupt", StartRestored, "fenced"},
		{"restored no-quorum seed fenced empty", StartRestored, "fenced"},
		{"restored no-quorum seed fenced planted", Start, "in place"},
		{"restored no-quorum seed fenced other-cluster", Refuse, "cluster ee"},
		{"restored no-quorum seed fenced planted restored-again", StartRestored, "fenced"},
		{"restored seed fenced", SetAside, "has been replaced"},
		// One cluster.
		{"empty no-record unpinned bootstrap", CreateCluster, "no host that answers"},
		{"empty no-record unpinned founder", CreateCluster, "no host that answers"},
		{"empty no-record unpinned founder witness", Wait, `"Reusing a host"`},
		{"empty no-record no-quorum founder", Join, "empty"},
		{"empty unpinned founder founding", CreateCluster, "cut short"},
		{"empty unpinned founder founding witness", Wait, "founds no second one"},
		{"empty no-quorum founder founding other-record", Join, "empty"},
		{"other-cluster founder founding other-record", SetAside, "ee has been replaced by c1"},
		{"corrupt nameless unpinned founder founding", SetAside, "cut short"},
		{"unpinned founder founding", Start, "this host's"},
		// A host that has just started waits for those that could know better.
		{"empty no-record unpinned founder addressed cold", Wait, "cp-2, cp-3 may know of a newer cluster"},
		{"empty no-record unpinned founder addressed cold one-answered", Wait, "cp-3 may know"},
		{"empty no-record unpinned founder addressed cold others-absent", CreateCluster, "no host that answers"},
		{"empty no-record unpinned founder addressed cold waited", CreateCluster, "no host that answers"},
		{"empty no-record unpinned bootstrap cold", Listen, "knows no other host's address"},
		{"no-quorum addressed cold one-answered", Wait, "cp-3 may know"},
		{"no-quorum addressed cold others-absent", Wait, "cp-2, cp-3 may know"},
		{"no-quorum addressed cold waited", Start, "this host's"},
		{"no-quorum addressed cold other-runs", Start, "this host's"},
		{"no-quorum addressed cold was-alone", Start, "this host's"},
		{"no-quorum addressed", Start, "this host's"},
		{"addressed cold", Start, "still a member"},
		// Only a provisional cluster yields.
		{"empty no-record unpinned founder claimed", Wait, "cp-2 belongs to the cluster ee"},
		{"empty no-record unpinned bootstrap claimed", Abandon, "has been installed with these keys already"},
		{"provisional claimed", SetAsideAndTell, "has yielded"},
		{"provisional displaced", SetAsideAndTell, "has yielded"},
		{"provisional displaced empty", Join, "empty"},
		{"claimed", Start, "still a member"},
		// The data is kept for a person to look at.
		{"restored served-on", SetAsideAndTell, "the writes that it acknowledged in between were dropped"},
		{"removed outvoted", SetAsideAndTell, "differed from the majority's"},
		{"bootstrap removed outvoted", SetAsideAndTell, "differed from the majority's"},
		// The disk has been reverted.
		{"lacks-entries", SetAside, "older than what member a1 has acknowledged"},
		{"lacks-entries no-quorum", Start, "this host's"},
		// The member comes from stock etcd, whose other members have no agent to vouch for it, or goes there.
		{"migrating no-record no-quorum", Start, "this host's stock member"},
		{"migrating", Start, "this host's stock member"},
		{"migrating no-record no-quorum empty founder", Refuse, "/data is empty, and should hold member a1"},
		{"migrating empty", Refuse, "/data is empty, and should hold member a1"},
		{"migrating corrupt", Refuse, "damaged (torn)"},
		{"migrating other-node told", Refuse, "holds member a2 of cluster c1, and cp-1 is member a1"},
		{"migrating other-cluster told", Refuse, "of cluster ee, and cp-1 is member a1 of c1"},
		{"migrating locked", Refuse, "it is locked"},
		{"migrating revoked", Retire, "revoked"},
		// The ordinary rules apply once that member is gone.
		{"migrating removed", SetAside, "member a1 has been removed"},
		{"migrating removed empty no-record", Join, "/data is empty"},
		{"migrating rejoined no-quorum", Start, "the data is this host's"},
		{"migrating restored", SetAside, "c1 has been replaced by c2"},
		// The bootstrap host comes back.
		{"bootstrap", Start, "still a member"},
		{"bootstrap removed", Retire, "has been removed"},
		{"bootstrap no-quorum installed", Retire, "has been removed"},
		{"bootstrap empty unpinned retired", Retire, "has been removed"},
	} {
		f := veteran()
		for twist := range strings.FieldsSeq(tc.given) {
			twists[twist](&f)
		}
		if got := Decide(f); got.Action != tc.want || !strings.Contains(got.Why.Error(), tc.why) {
			t.Errorf("given %s\n got %s: %s\nwant %s: %s", tc.given, got.Action, got.Why, tc.want, tc.why)
		}
	}
}

func TestWhatWasHeardBeforeARestoreDoesNotCountAfterIt(t *testing.T) {
	old := state.ClusterState{Cluster: prod}
	f := Facts{
		Name: "cp-1", State: old, Record: state.Record{Cluster: prod, MemberID: 0xa1},
		Dir:    Data{State: Intact, Cluster: prod.ID, Member: 0xa1},
		Quorum: &Quorum{Members: []state.Member{{ID: 0xa1, Name: "cp-1"}}}, Stopped: []string{"cp-2"},
	}
	for seed, want := range map[string]string{"cp-1": "waits until 2 of", "cp-3": "the old data stays"} {
		restored := old.Restored(state.Restore{Host: seed, Fence: []string{"cp-1", "cp-2", "cp-3"}, Need: 2}, 0xbeef, time.Unix(1, 0))
		if v := Decide(f.Under(restored)); v.Action != Wait || !strings.Contains(v.Why.Error(), want) {
			t.Errorf("with the seed on %s: got %+v, want to wait", seed, v)
		}
	}
}

func TestDataOfARestoreThatNeverServedIsTheHostsOwn(t *testing.T) {
	first := state.Identity{Lineage: 0xc1, ID: 0xc1}
	f := Facts{
		Name: "cp-1", Record: state.Record{Cluster: first, MemberID: 0xa1, Restoring: 0xc2},
		// The second recovery never heard of the first.
		State: state.ClusterState{Cluster: first}.Restored(state.Restore{Host: "cp-2"}, 0xc3, time.Unix(9, 0)),
		Dir:   Data{State: Intact, Cluster: 0xc2, Member: 0xa2}, Quorum: &Quorum{},
	}
	if v := Decide(f); v.Action != SetAside {
		t.Errorf("got %+v", v)
	}
}

package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/rescue"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestFenceLeavesTheOldClusterNoQuorum(t *testing.T) {
	for _, tc := range []struct {
		config, given, lost, want string
	}{
		{"installed", "cp-1 voter leader; cp-2 voter; cp-3 voter", "", "2 of [cp-1 cp-2 cp-3]"},
		{"installed", "cp-1 voter leader; cp-2 voter; cp-3 voter silent", "", "2 of [cp-1 cp-2 cp-3]"},
		{"installed", "cp-1 voter; cp-2 voter silent; cp-3 voter silent", "", "Unsafe: cp-2, cp-3 cannot be reached"},
		{"installed", "cp-1 voter; cp-2 voter silent; cp-3 voter silent", "cp-3", "1 of [cp-1 cp-2]"},
		{"installed", "cp-1 voter; cp-2 voter silent; cp-3 voter silent", "cp-2 cp-3", "0 of [cp-1]"},
		{"installed", "cp-1 voter blocked; cp-2 voter silent; cp-3 voter silent", "", "Unsafe: cp-2, cp-3 cannot be reached"},
		{"installed", "cp-1 voter leader; cp-2 voter; cp-3 voter", "cp-9", `Invalid: "cp-9" is no host of this cluster; give --lost some of cp-1`},
		// While it grows, the bootstrap member alone may be a quorum.
		{"released", "etcd-bootstrap voter silent; cp-1 learner; cp-2; cp-3", "", "Unsafe: etcd-bootstrap cannot be reached"},
		{"released", "etcd-bootstrap silent; cp-1; cp-2; cp-3", "", "Unsafe: etcd-bootstrap cannot be reached"},
		// A learner that is cut off has not heard whether the others were promoted.
		{"released", "etcd-bootstrap voter silent; cp-1 learner; cp-2 learner silent; cp-3 learner silent", "etcd-bootstrap", "Unsafe: cp-2, cp-3 cannot be reached"},
	} {
		s := &story{t: t, cluster: defaultState()}
		s.configure(tc.config)
		restore, err := rescue.PlanFence(s.observation(tc.given), strings.Fields(tc.lost))
		if got := outcome(err, fmt.Sprint(restore.Need, " of ", restore.Fence)); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s, with %q lost:\n got: %s\nwant: %s", tc.given, tc.lost, got, tc.want)
		}
	}
}

func TestRecoveryRanksLogsAsAnElectionDoes(t *testing.T) {
	const twoOfFive = "cp-1 voter; cp-2 voter; cp-3 voter silent; cp-4 voter silent; cp-5 voter silent"
	const rest = "cp-3 cp-4 cp-5"
	at := func(host string, term, index uint64) state.Position {
		return state.Position{Host: host, Term: term, Index: index}
	}
	for _, tc := range []struct {
		given, lost string
		positions   []state.Position
		want        string
	}{
		{twoOfFive, rest, []state.Position{at("cp-1", 5, 10), at("cp-2", 5, 11)}, "cp-2"},
		{twoOfFive, rest, []state.Position{at("cp-1", 6, 10), at("cp-2", 5, 99)}, "cp-1"},
		{twoOfFive, rest, []state.Position{at("cp-1", 5, 10), {Host: "cp-2", Term: 9, Problem: "torn"}}, "cp-1"},
		{twoOfFive, rest + " cp-2", []state.Position{at("cp-1", 5, 10), at("cp-2", 5, 11)}, "cp-1"},
		{twoOfFive, rest, []state.Position{{Host: "cp-1", Problem: "torn"}}, "Unsafe: no host that is left has sound data"},
		{twoOfFive, rest, []state.Position{at("cp-1", 5, 10), {Host: "cp-2", Term: 5, Index: 11, Obstacle: "its disk is full"}}, "Unsafe: cp-2 may hold the newest writes, but its disk is full"},
		{twoOfFive, rest, []state.Position{at("cp-1", 5, 10), {Host: "cp-2", Obstacle: "it is locked"}}, "Unsafe: cp-2 may hold the newest writes"},
		{twoOfFive, rest, []state.Position{at("cp-1", 5, 10), {Host: "cp-2", Term: 5, Index: 9, Obstacle: "its disk is full"}}, "cp-1"},
		{twoOfFive, "cp-3 cp-4", []state.Position{at("cp-1", 5, 10)}, "Unsafe: cp-5 cannot be reached, and may hold newer writes"},
		{"cp-1 voter; cp-2 voter; cp-3 voter silent", "cp-3", []state.Position{at("cp-1", 5, 10), at("cp-2", 5, 9)}, "Unsafe: enough voters have their data"},
		{"cp-1 voter leader; cp-2 voter; cp-3 voter silent", "cp-3", nil, "Unsafe: the cluster has a quorum"},
	} {
		s := &story{t: t, cluster: defaultState()}
		s.cluster.Config.Nodes = nodes("cp-1", "cp-2", "cp-3", "cp-4", "cp-5")[:strings.Count(tc.given, "voter")]
		s.cluster = s.cluster.WithConfig(s.cluster.Config)
		restore, err := rescue.PlanRecovery(s.observation(tc.given), strings.Fields(tc.lost), tc.positions)
		if got := outcome(err, restore.Host); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%v, with %q lost:\n got: %s\nwant: %s", tc.positions, tc.lost, got, tc.want)
		}
	}
}

func TestARestoreStartsOnNoHostThatMayGoDown(t *testing.T) {
	const alone, cordoned = "; cp-2 voter silent; cp-3 voter silent", "Unsafe: no other node can start the new cluster, and cp-1 is cordoned"
	for _, tc := range []struct{ config, given, want string }{
		{"installed", "cp-1 voter; cp-2 voter leader; cp-3 voter", "cp-1"},
		{"cordon cp-1", "cp-1 voter cordoned; cp-2 voter leader; cp-3 voter", "cp-2"},
		{"cordon cp-1", "cp-1 voter cordoned; cp-2 voter terminating; cp-3 voter blocked", "cp-3"},
		{"cordon cp-1", "cp-1 voter cordoned" + alone, cordoned},
		{"cordon cp-1", "cp-1 voter cordoned uncordoned=1h" + alone, "cp-1"},
		{"cordon cp-1", "cp-1 voter cordoned clock=2h" + alone, "cp-1"},
		{"cordon cp-1", "cp-1 voter cordoned clock=2h; cp-2 voter leader; cp-3 voter", "cp-2"},
		{"installed", "cp-1 voter terminating" + alone, "Unsafe: no other node can start the new cluster, and cp-1 is shutting down"},
	} {
		s := &story{t: t, cluster: defaultState()}
		s.configure(tc.config)
		host, err := rescue.RestoreHost(s.observation(tc.given), "cp-1")
		if got := outcome(err, host.Name); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s; %s:\n got: %s\nwant: %s", tc.config, tc.given, got, tc.want)
		}
	}
}

func TestARecoveryStartsOnNoHostThatMayGoDown(t *testing.T) {
	const refused = "Unsafe: the new cluster must start from the newest log, but cp-1 is "
	for _, tc := range []struct {
		config, first string
		// lead is how many entries cp-1 has that cp-2 lacks.
		lead uint64
		want string
	}{
		{"installed", "cp-1 voter", 0, "cp-1"},
		{"cordon cp-1", "cp-1 voter cordoned", 0, "cp-2"},
		{"cordon cp-1", "cp-1 voter cordoned", 1, refused + "cordoned"},
		{"cordon cp-1", "cp-1 voter cordoned uncordoned=1h", 1, "cp-1"},
		{"installed", "cp-1 voter terminating", 0, "cp-2"},
		{"installed", "cp-1 voter terminating", 1, refused + "shutting down"},
		{"nodes cp-2 cp-3 cp-4", "cp-1 voter", 0, "cp-2"},
		{"nodes cp-2 cp-3 cp-4", "cp-1 voter", 1, "cp-1"},
	} {
		s := &story{t: t, cluster: defaultState()}
		s.configure("installed; nodes cp-1 cp-2 cp-3 cp-4 cp-5")
		s.cluster = s.cluster.WithConfig(s.cluster.Config)
		s.configure(tc.config)
		o := s.observation(tc.first + "; cp-2 voter; cp-3 voter silent; cp-4 voter silent; cp-5 voter silent")
		restore, err := rescue.PlanRecovery(o, []string{"cp-3", "cp-4", "cp-5"}, []state.Position{{Host: "cp-1", Index: 10 + tc.lead}, {Host: "cp-2", Index: 10}})
		if got := outcome(err, restore.Host); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s; %s, %d ahead:\n got: %s\nwant: %s", tc.config, tc.first, tc.lead, got, tc.want)
		}
	}
}

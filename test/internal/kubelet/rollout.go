package kubelet

import (
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// RollsOut returns the outages of a rollout that begin starts, and that must go well.
func (f *Fleet) RollsOut(t testing.TB, image, version string, begin func()) []outage {
	before := AwaitHealthy(t, f.First)
	load, members, began := f.StartLoad(t), WatchMembers(t, f.Nodes), time.Now()
	begin()
	status := f.AwaitEnd(t, before.ResourceVersion)
	load.Stop(t)
	outages := members.Stop(t)
	f.WantRunning(t, status, image, version)

	leader, _ := before.Leader()
	if order := Turns(outages); len(order) != len(f.Nodes) || order[len(order)-1] != leader.Name {
		t.Fatalf("%q were out of service, want each node once, and the leader %s last", order, leader.Name)
	}
	if b := status.LastBackup; b == nil || b.Taken.Before(began) || b.Taken.After(outages[0].From) {
		t.Fatalf("the last snapshot is %+v, want one from between %s and %s", b, began, outages[0].From)
	}
	f.Site.Machine(status.LastBackup.Host).Run("etcdpivot", "snapshot", "verify", status.LastBackup.Location)
	return outages
}

func (f *Fleet) WantRunning(t testing.TB, status api.Status, image, version string) {
	t.Helper()
	if c := status.Condition(api.ConditionUpToDate); c.Status != api.True {
		t.Fatal(c.Message)
	}
	for _, m := range f.Nodes {
		if i := slices.IndexFunc(status.Hosts, func(h api.HostStatus) bool { return h.Name == m.Name }); status.Hosts[i].Version != version {
			t.Errorf("%s runs version %q, want %s", m.Name, status.Hosts[i].Version, version)
		}
		if got := AwaitOnePod(t, m).Spec.Containers[0].Image; got != image {
			t.Errorf("%s runs %s, want %s", m.Name, got, image)
		}
	}
}

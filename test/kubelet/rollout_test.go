//go:build kubelet

package kubelet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// badImage is one that must be rolled back, for a reason that holds those words.
type badImage struct {
	name, reason string
	// program is empty for an image that no node has.
	program string
	env     []string
	// timeout is short only where it is what ends the rollout.
	timeout time.Duration
	// takesOver means that one member is stopped for it.
	takesOver bool
}

func TestRolloutsCostNoRequestAndUndoThemselves(t *testing.T) {
	t.Parallel()
	next := nextBinary(t)
	f := newFleet(t)
	guide := readGuide(t, f.site, "upgrade.md")
	guide.hasSections("Load the image", "Roll it out", "The gateway", "Systemd")
	gateways := map[*machines.Machine]string{}
	for _, m := range f.nodes {
		gateways[m] = containerOf(m.AwaitReady(gatewayPod))
	}
	// These are no subtests, since each needs the one before, and a machine fails the test that made it.
	step := func(name string, run func()) {
		t.Logf("Step %q begins at %s.", name, time.Now().Format(time.TimeOnly))
		if run(); t.Failed() {
			t.FailNow()
		}
	}

	for _, bad := range []badImage{
		{name: "missing", reason: "did not start", timeout: 3 * time.Second},
		{name: "crashing", reason: "did not start", program: "/usr/bin/false", timeout: 3 * time.Second},
		{name: "older", reason: "is older than the cluster's", program: next, env: []string{etcdOff(t, -1)}, timeout: time.Minute},
		{name: "skipping", reason: "skips a minor version", program: next, env: []string{etcdOff(t, 2)}, timeout: time.Minute},
		{name: "dying", reason: "its pod exited during its trial", program: next, env: []string{"ETCDPIVOT_CRASH_ALWAYS=started"}, timeout: time.Minute, takesOver: true},
		{name: "never-serving", reason: "did not serve within", program: next, env: []string{"ETCDPIVOT_CRASH_ALWAYS=member-starting"}, timeout: 15 * time.Second, takesOver: true},
	} {
		step(bad.name, func() { f.rollsBack(t, bad) })
	}

	step("good", func() {
		for _, m := range f.nodes {
			deliver(t, m, next)
		}
		guide.follow("Load the image")
		f.rollsOut(t, nextImage, nextVersion, func() { guide.follow("Roll it out") })
	})

	step("install from the old bundle", func() {
		for _, m := range f.nodes {
			list := func() string { return m.Run("ls", "-Ali", "--full-time", manifestDir) }
			before := list()
			if m.Run("etcdpivot", "install", "--assets", "bundle"); list() != before {
				t.Errorf("%s had the manifests\n%sand has\n%s", m.Name, before, list())
			}
		}
	})

	step("right after a restore, with a reboot on trial", func() {
		archive := f.site.Image(mortalImage, next, "etcdpivot", "ETCDPIVOT_CRASH_DIR="+crashDir)
		for _, m := range f.nodes {
			m.Import(archive)
		}
		var kept, dropped ledger
		kept.write(t, f.first)
		snapshot := f.saveSnapshot(t)
		dropped.keys = slices.Clone(kept.keys)
		dropped.write(t, f.first)
		f.first.Run("etcdpivot", "restore", "--from", snapshot, "--yes")
		// The config changes while the other two have yet to join the restored member.
		seed := watchMembers(t, f.nodes[:1])
		before := f.apply(t, mortalImage, 2*time.Minute, withPodSettings)
		f.awaitAllServing(t)
		wantOutages(t, seed.stop(t))
		f.rollsOutAcrossReboot(t, before, gateways)
		kept.verify(t, f.nodes)
		for _, m := range f.nodes {
			if pod := awaitOnePod(t, m); pod.Labels["team"] != "core" || pod.Annotations["note"] != "a: b" || pod.Spec.Containers[0].Resources.Limits.Memory().String() != "2Gi" {
				t.Errorf("%s's pod lacks a setting: %+v", m.Name, pod)
			}
		}
	})

	step("right after a recovery, with the leader killed around each step", func() { f.rollsOutAfterRecovery(t, gateways) })

	step("the gateways", func() {
		for m, was := range gateways {
			if containerOf(m.AwaitReady(gatewayPod)) != was {
				t.Errorf("%s's gateway was restarted", m.Name)
			}
		}
		guide.follow("The gateway")
		wantGateways(t, f.first, nextVersion)
		for _, m := range f.nodes {
			machines.Eventually(t, m.Name+" runs the new gateway", func() error {
				if pod := m.AwaitReady(gatewayPod); pod.Spec.Containers[0].Image != nextImage {
					return fmt.Errorf("it runs %s", pod.Spec.Containers[0].Image)
				}
				return nil
			})
			new(ledger).write(t, m)
		}
	})
}

func withPodSettings(cfg *api.Cluster) {
	cfg.Pods.Node = api.Pod{Labels: []string{"team=core"}, Annotations: []string{"note=a: b"}, Resources: api.Resources{Limits: api.ResourceList{Memory: "2Gi"}}}
}

func (f *fleet) rollsBack(t *testing.T, bad badImage) {
	image, good := "localhost/etcdpivot:"+bad.name, f.config(t).Image
	if bad.program != "" {
		archive := f.site.Image(image, bad.program, "etcdpivot", bad.env...)
		for _, m := range f.nodes {
			m.Import(archive)
		}
	}
	containers, installed := map[*machines.Machine]string{}, awaitHealthy(t, f.first)
	for _, m := range f.nodes {
		containers[m] = containerOf(awaitOnePod(t, m))
	}

	load, members := f.startLoad(t), watchMembers(t, f.nodes)
	status := f.awaitEnd(t, f.apply(t, image, bad.timeout, withPodSettings))
	load.stop(t)

	c := status.Condition(api.ConditionUpToDate)
	if t.Log(c.Message); c.Status != api.False || !strings.Contains(c.Message, image) || !strings.Contains(c.Message, bad.reason) {
		t.Errorf("UpToDate is %+v, want the reason %q", c, bad.reason)
	}
	out, err := f.first.Try("etcdpivot", "wait", "--for", "condition=UpToDate", "--timeout", "1m")
	if said := fmt.Sprint(out, err); err == nil || !strings.Contains(said, bad.reason) || strings.Contains(said, "timed out") {
		t.Errorf("a wait for the rollout should fail at once with its reason, and says: %s", said)
	}
	if got := f.config(t); got.Image != good || !got.Pods.Node.IsZero() {
		t.Errorf("the config is left with %s and %+v", got.Image, got.Pods)
	}
	var stopped []string
	for _, m := range f.nodes {
		if bad.takesOver && strings.Contains(c.Message, "on "+m.Name) {
			stopped = append(stopped, m.Name)
		}
		if containerOf(awaitOnePod(t, m)) != containers[m] || memberOf(status, m.Name).ID != memberOf(installed, m.Name).ID {
			t.Errorf("%s has another container or another member than before", m.Name)
		}
	}
	wantOutages(t, members.stop(t), stopped...)
}

// rollsOut returns the outages of a rollout that begin starts, and that must go well.
func (f *fleet) rollsOut(t testing.TB, image, version string, begin func()) []outage {
	before := awaitHealthy(t, f.first)
	load, members, began := f.startLoad(t), watchMembers(t, f.nodes), time.Now()
	begin()
	status := f.awaitEnd(t, before.ResourceVersion)
	load.stop(t)
	outages := members.stop(t)
	f.wantRunning(t, status, image, version)

	leader, _ := before.Leader()
	if order := turns(outages); len(order) != len(f.nodes) || order[len(order)-1] != leader.Name {
		t.Fatalf("%q were out of service, want each node once, and the leader %s last", order, leader.Name)
	}
	if b := status.LastBackup; b == nil || b.Taken.Before(began) || b.Taken.After(outages[0].from) {
		t.Fatalf("the last snapshot is %+v, want one from between %s and %s", b, began, outages[0].from)
	}
	f.site.Machine(status.LastBackup.Host).Run("etcdpivot", "snapshot", "verify", status.LastBackup.Location)
	return outages
}

func (f *fleet) wantRunning(t testing.TB, status api.Status, image, version string) {
	t.Helper()
	if c := status.Condition(api.ConditionUpToDate); c.Status != api.True {
		t.Fatal(c.Message)
	}
	for _, m := range f.nodes {
		if i := slices.IndexFunc(status.Hosts, func(h api.HostStatus) bool { return h.Name == m.Name }); status.Hosts[i].Version != version {
			t.Errorf("%s runs version %q, want %s", m.Name, status.Hosts[i].Version, version)
		}
		if got := awaitOnePod(t, m).Spec.Containers[0].Image; got != image {
			t.Errorf("%s runs %s, want %s", m.Name, got, image)
		}
	}
}

func (f *fleet) saveSnapshot(t testing.TB) string {
	saved, err := decode[struct{ Location string }](f.first.Try("etcdpivot", "snapshot", "save", "--store", "/root/saved", "-o", "json"))
	if err != nil {
		t.Fatal(err)
	}
	return saved.Location
}

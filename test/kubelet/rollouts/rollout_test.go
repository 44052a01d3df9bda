//go:build heavy

package rollouts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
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
	next := kubelet.NextBinary(t)
	f := kubelet.NewFleet(t)
	guide := kubelet.ReadGuide(t, f.Site, "upgrade.md")
	guide.HasSections("Load the image", "Roll it out", "The gateway", "Systemd")
	gateways := map[*machines.Machine]string{}
	for _, m := range f.Nodes {
		gateways[m] = containerOf(m.AwaitReady(kubelet.GatewayPod))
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
		{name: "older", reason: "is older than the cluster's", program: next, env: []string{kubelet.EtcdOff(t, -1)}, timeout: time.Minute},
		{name: "skipping", reason: "skips a minor version", program: next, env: []string{kubelet.EtcdOff(t, 2)}, timeout: time.Minute},
		{name: "dying", reason: "its pod exited during its trial", program: next, env: []string{"ETCDPIVOT_CRASH_ALWAYS=started"}, timeout: time.Minute, takesOver: true},
		{name: "never-serving", reason: "did not serve within", program: next, env: []string{"ETCDPIVOT_CRASH_ALWAYS=member-starting"}, timeout: 15 * time.Second, takesOver: true},
	} {
		step(bad.name, func() { rollsBack(f, t, bad) })
	}

	step("good", func() {
		for _, m := range f.Nodes {
			kubelet.Deliver(t, m, next)
		}
		guide.Follow("Load the image")
		f.RollsOut(t, kubelet.NextImage, kubelet.NextVersion, func() { guide.Follow("Roll it out") })
	})

	step("install from the old bundle", func() {
		for _, m := range f.Nodes {
			list := func() string { return m.Run("ls", "-Ali", "--full-time", kubelet.ManifestDir) }
			before := list()
			if m.Run("etcdpivot", "install", "--assets", "bundle"); list() != before {
				t.Errorf("%s had the manifests\n%sand has\n%s", m.Name, before, list())
			}
		}
	})

	step("right after a restore, with a reboot on trial", func() {
		archive := f.Site.Image(mortalImage, next, "etcdpivot", "ETCDPIVOT_CRASH_DIR="+crashDir)
		for _, m := range f.Nodes {
			m.Import(archive)
		}
		var kept, dropped kubelet.Ledger
		kept.Write(t, f.First)
		snapshot := saveSnapshot(f, t)
		dropped.Keys = slices.Clone(kept.Keys)
		dropped.Write(t, f.First)
		f.First.Run("etcdpivot", "restore", "--from", snapshot, "--yes")
		// The config changes while the other two have yet to join the restored member.
		seed := kubelet.WatchMembers(t, f.Nodes[:1])
		before := f.Apply(t, mortalImage, 2*time.Minute, withPodSettings)
		awaitAllServing(f, t)
		kubelet.WantOutages(t, seed.Stop(t))
		rollsOutAcrossReboot(f, t, before, gateways)
		kept.Verify(t, f.Nodes)
		for _, m := range f.Nodes {
			if pod := kubelet.AwaitOnePod(t, m); pod.Labels["team"] != "core" || pod.Annotations["note"] != "a: b" || pod.Spec.Containers[0].Resources.Limits.Memory().String() != "2Gi" {
				t.Errorf("%s's pod lacks a setting: %+v", m.Name, pod)
			}
		}
	})

	step("right after a recovery, with the leader killed around each step", func() { rollsOutAfterRecovery(f, t, gateways) })

	step("the gateways", func() {
		for m, was := range gateways {
			if containerOf(m.AwaitReady(kubelet.GatewayPod)) != was {
				t.Errorf("%s's gateway was restarted", m.Name)
			}
		}
		guide.Follow("The gateway")
		kubelet.WantGateways(t, f.First, kubelet.NextVersion)
		for _, m := range f.Nodes {
			machines.Eventually(t, m.Name+" runs the new gateway", func() error {
				if pod := m.AwaitReady(kubelet.GatewayPod); pod.Spec.Containers[0].Image != kubelet.NextImage {
					return fmt.Errorf("it runs %s", pod.Spec.Containers[0].Image)
				}
				return nil
			})
			new(kubelet.Ledger).Write(t, m)
		}
	})
}

func withPodSettings(cfg *api.Cluster) {
	cfg.Pods.Node = api.Pod{Labels: []string{"team=core"}, Annotations: []string{"note=a: b"}, Resources: api.Resources{Limits: api.ResourceList{Memory: "2Gi"}}}
}

func rollsBack(f *kubelet.Fleet, t *testing.T, bad badImage) {
	image, good := "localhost/etcdpivot:"+bad.name, f.Config(t).Image
	if bad.program != "" {
		archive := f.Site.Image(image, bad.program, "etcdpivot", bad.env...)
		for _, m := range f.Nodes {
			m.Import(archive)
		}
	}
	containers, installed := map[*machines.Machine]string{}, kubelet.AwaitHealthy(t, f.First)
	for _, m := range f.Nodes {
		containers[m] = containerOf(kubelet.AwaitOnePod(t, m))
	}

	load, members := f.StartLoad(t), kubelet.WatchMembers(t, f.Nodes)
	status := f.AwaitEnd(t, f.Apply(t, image, bad.timeout, withPodSettings))
	load.Stop(t)

	c := status.Condition(api.ConditionUpToDate)
	if t.Log(c.Message); c.Status != api.False || !strings.Contains(c.Message, image) || !strings.Contains(c.Message, bad.reason) {
		t.Errorf("UpToDate is %+v, want the reason %q", c, bad.reason)
	}
	out, err := f.First.Try("etcdpivot", "wait", "--for", "condition=UpToDate", "--timeout", "1m")
	if said := fmt.Sprint(out, err); err == nil || !strings.Contains(said, bad.reason) || strings.Contains(said, "timed out") {
		t.Errorf("a wait for the rollout should fail at once with its reason, and says: %s", said)
	}
	if got := f.Config(t); got.Image != good || !got.Pods.Node.IsZero() {
		t.Errorf("the config is left with %s and %+v", got.Image, got.Pods)
	}
	var stopped []string
	for _, m := range f.Nodes {
		if bad.takesOver && strings.Contains(c.Message, "on "+m.Name) {
			stopped = append(stopped, m.Name)
		}
		if containerOf(kubelet.AwaitOnePod(t, m)) != containers[m] || kubelet.MemberOf(status, m.Name).ID != kubelet.MemberOf(installed, m.Name).ID {
			t.Errorf("%s has another container or another member than before", m.Name)
		}
	}
	kubelet.WantOutages(t, members.Stop(t), stopped...)
}

func saveSnapshot(f *kubelet.Fleet, t testing.TB) string {
	saved, err := kubelet.Decode[struct{ Location string }](f.First.Try("etcdpivot", "snapshot", "save", "--store", "/root/saved", "-o", "json"))
	if err != nil {
		t.Fatal(err)
	}
	return saved.Location
}

// containerOf changes with every restart or replacement of the pod.
func containerOf(p machines.Pod) string { return p.Status.ContainerStatuses[0].ContainerID }

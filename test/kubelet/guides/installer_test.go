//go:build heavy

package guides

import (
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func TestStaticPodsTakeOverFromABootstrapMachineAndSurviveReboots(t *testing.T) {
	t.Parallel()
	site, nodes := kubelet.NewSite(t, append(kubelet.NodeHosts, kubelet.InstallerHost, kubelet.BootstrapHost)...)
	installer, boot := site.Machine(kubelet.InstallerHost.Name), site.Machine(kubelet.BootstrapHost.Name)
	plain, splitWAL, inMemory := nodes[0], nodes[1], nodes[2]
	guide := kubelet.ReadGuide(t, site, "installer.md")
	guide.HasSections("Configure", "Render", "Load the image", "Install", "Bootstrap", "Wait", "Other choices", "Release")

	guide.Follow("Configure")
	installer.WriteFile("/root/cluster.yaml", []byte(strings.NewReplacer(
		"name: cp-2,", "name: cp-2, storage: {walDir: /var/lib/fast},",
		"name: cp-3,", "name: cp-3, storage: {type: Memory},",
	).Replace(string(installer.ReadFile("/root/cluster.yaml")))))
	guide.Follow("Render", "Load the image", "Install")

	// The nodes come late, to a cluster that already holds data.
	boot.EnableKubelet()
	bootstrapped := guide.Begin("Bootstrap")
	var written kubelet.Ledger
	written.Write(t, boot)
	kubelet.StartAPIServer(t, site, boot)
	for _, m := range nodes {
		m.EnableKubelet()
	}
	bootstrapped()
	guide.Follow("Wait")
	awaitPublished(t, boot)
	boot.PowerOff()

	installed := kubelet.AwaitHealthy(t, plain)
	for _, m := range nodes {
		kubelet.AwaitPods(t, m, 0)
	}
	written.Verify(t, nodes)
	for m, want := range map[*machines.Machine]string{plain: "/var/lib/etcdpivot/member/wal", splitWAL: "/var/lib/fast/wal", inMemory: "/volumes/kubernetes.io~empty-dir/data/member/wal"} {
		if got := strings.TrimSpace(m.Run("find", "/var/lib", "-type", "d", "-name", "wal", "-not", "-path", "*/containerd/*")); !strings.HasSuffix(got, want) {
			t.Errorf("%s keeps its WAL in %q, want %s", m.Name, got, want)
		}
	}

	t.Log("One node is off while the others take writes, then returns.")
	splitWAL.PowerOff()
	written.Write(t, plain)
	splitWAL.Boot()
	kubelet.AwaitPods(t, splitWAL, 1)
	kubelet.AwaitHealthy(t, splitWAL)
	written.Verify(t, nodes)

	t.Log("All three lose power at once.")
	written.Write(t, inMemory)
	for _, m := range nodes {
		m.PowerOff()
	}
	for _, m := range nodes {
		m.Boot()
	}
	rebooted := kubelet.AwaitHealthy(t, plain)
	written.Verify(t, nodes)
	kubelet.AwaitPods(t, plain, 1)
	kubelet.AwaitPods(t, splitWAL, 2)
	kubelet.AwaitPods(t, inMemory, 1)
	if rebooted.ClusterID != installed.ClusterID {
		t.Errorf("the cluster was %s, and is %s", installed.ClusterID, rebooted.ClusterID)
	}
	for _, m := range nodes {
		// A member that lost its log has to come back as a new one, and no other may.
		before, after := kubelet.MemberOf(installed, m.Name).ID, kubelet.MemberOf(rebooted, m.Name).ID
		if (before != after) != (m == inMemory) {
			t.Errorf("%s was member %s, and is %s", m.Name, before, after)
		}
	}
}

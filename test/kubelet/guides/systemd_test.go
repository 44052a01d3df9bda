//go:build heavy

package guides

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func TestUnitsFindTheirAddressesAndWaitForRelease(t *testing.T) {
	t.Parallel()
	hosts := slices.Concat(kubelet.NodeHosts, []machines.Host{kubelet.InstallerHost, kubelet.BootstrapHost})
	for i := range hosts {
		hosts[i].Systemd = true
	}
	site, nodes := kubelet.NewSite(t, hosts...)
	installer, boot := site.Machine(kubelet.InstallerHost.Name), site.Machine(kubelet.BootstrapHost.Name)
	guide := kubelet.ReadGuide(t, site, "installer.md")

	guide.Follow("Other choices", "Render", "Install")
	bootstrapped := guide.Begin("Bootstrap")
	installer.Run("etcdpivot", "wait", "--assets", "prod/admin", "--for", "condition=NodesServing")
	var written kubelet.Ledger
	written.Write(t, boot)
	if held, err := kubelet.StatusOn(boot); err != nil || !kubelet.MemberOf(held, api.BootstrapName).Serving || !strings.Contains(held.WaitingFor, "release") {
		t.Fatalf("before the release the status is %+v (%v)", held, err)
	}
	guide.Follow("Release")
	bootstrapped()
	boot.PowerOff()
	kubelet.AwaitHealthy(t, nodes[0])

	t.Log("All three lose power at once, and the host that they were told to join has gone.")
	for _, m := range nodes {
		m.PowerOff()
	}
	for _, m := range nodes {
		m.Boot()
	}
	kubelet.AwaitHealthy(t, nodes[0])
	written.Verify(t, nodes)

	t.Log("A unit stops cleanly, and starts again.")
	nodes[0].Run("systemctl", "stop", kubelet.NodePod)
	if got := nodes[0].Run("systemctl", "show", "--value", "--property", "Result", kubelet.NodePod); got != "success\n" {
		t.Errorf("the unit ended with %s", got)
	}
	written.Write(t, nodes[0])
	nodes[0].Run("systemctl", "start", kubelet.NodePod)
	written.Verify(t, nodes)
	for _, m := range nodes {
		for _, unit := range []string{kubelet.NodePod, kubelet.GatewayPod} {
			if got := m.Run("systemctl", "show", "--value", "--property", "NRestarts", unit); got != "0\n" {
				t.Errorf("systemd on %s has restarted %s %s times", m.Name, unit, strings.TrimSpace(got))
			}
		}
	}

	t.Log("The binary is replaced and the unit restarted, node by node, under load.")
	upgrade, next := kubelet.ReadGuide(t, site, "upgrade.md"), kubelet.NextBinary(t)
	server, members := kubelet.NewAPIServer(t, site, nodes[0]), kubelet.WatchMembers(t, nodes)
	load := server.StartLoad(t)
	for _, s := range upgrade.Section("Systemd") {
		kubelet.Deliver(t, site.Machine(s.Machine), next)
		upgrade.Run(s)
		load.AwaitWrites(t)
	}
	load.Stop(t)
	kubelet.WantOutages(t, members.Stop(t), "cp-1", "cp-2", "cp-3")
	for _, host := range kubelet.AwaitHealthy(t, nodes[0]).Hosts {
		if host.Version != kubelet.NextVersion {
			t.Errorf("%s runs %q", host.Name, host.Version)
		}
	}

	t.Log("A binary with an older etcd says so, and leaves the data alone.")
	old, dropIn := nodes[2], "/etc/systemd/system/etcdpivot.service.d/older.conf"
	old.WriteFile(dropIn, []byte("[Service]\nEnvironment="+kubelet.EtcdOff(t, -1)+"\n"))
	old.Run("sh", "-c", "systemctl daemon-reload && systemctl restart etcdpivot")
	kubelet.AwaitCondition(t, nodes[0], api.ConditionDegraded, "is older than the cluster's")
	written.Write(t, old)
	if got := old.Run("systemctl", "show", "--value", "--property", "NRestarts", kubelet.NodePod); got != "0\n" || kubelet.ServesOn(old) {
		t.Errorf("it is not blocked: it serves, or has restarted %s times", strings.TrimSpace(got))
	}
	old.Run("sh", "-c", "rm "+dropIn+" && systemctl daemon-reload && systemctl restart etcdpivot")
	kubelet.AwaitHealthy(t, nodes[0])
	written.Verify(t, nodes)
}

//go:build kubelet

package kubelet

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func TestUnitsFindTheirAddressesAndWaitForRelease(t *testing.T) {
	t.Parallel()
	hosts := slices.Concat(nodeHosts, []machines.Host{installerHost, bootstrapHost})
	for i := range hosts {
		hosts[i].Systemd = true
	}
	site, nodes := newSite(t, hosts...)
	installer, boot := site.Machine(installerHost.Name), site.Machine(bootstrapHost.Name)
	guide := readGuide(t, site, "installer.md")

	guide.follow("Other choices", "Render", "Install")
	bootstrapped := guide.begin("Bootstrap")
	installer.Run("etcdpivot", "wait", "--assets", "prod/admin", "--for", "condition=NodesServing")
	var written ledger
	written.write(t, boot)
	if held, err := statusOn(boot); err != nil || !memberOf(held, api.BootstrapName).Serving || !strings.Contains(held.WaitingFor, "release") {
		t.Fatalf("before the release the status is %+v (%v)", held, err)
	}
	guide.follow("Release")
	bootstrapped()
	boot.PowerOff()
	awaitHealthy(t, nodes[0])

	t.Log("All three lose power at once, and the host that they were told to join has gone.")
	for _, m := range nodes {
		m.PowerOff()
	}
	for _, m := range nodes {
		m.Boot()
	}
	awaitHealthy(t, nodes[0])
	written.verify(t, nodes)

	t.Log("A unit stops cleanly, and starts again.")
	nodes[0].Run("systemctl", "stop", nodePod)
	if got := nodes[0].Run("systemctl", "show", "--value", "--property", "Result", nodePod); got != "success\n" {
		t.Errorf("the unit ended with %s", got)
	}
	written.write(t, nodes[0])
	nodes[0].Run("systemctl", "start", nodePod)
	written.verify(t, nodes)
	for _, m := range nodes {
		for _, unit := range []string{nodePod, gatewayPod} {
			if got := m.Run("systemctl", "show", "--value", "--property", "NRestarts", unit); got != "0\n" {
				t.Errorf("systemd on %s has restarted %s %s times", m.Name, unit, strings.TrimSpace(got))
			}
		}
	}

	t.Log("The binary is replaced and the unit restarted, node by node, under load.")
	upgrade, next := readGuide(t, site, "upgrade.md"), nextBinary(t)
	server, members := newAPIServer(t, site, nodes[0]), watchMembers(t, nodes)
	load := server.startLoad(t)
	for _, s := range upgrade.section("Systemd") {
		deliver(t, site.Machine(s.machine), next)
		upgrade.run(s)
		load.awaitWrites(t)
	}
	load.stop(t)
	wantOutages(t, members.stop(t), "cp-1", "cp-2", "cp-3")
	for _, host := range awaitHealthy(t, nodes[0]).Hosts {
		if host.Version != nextVersion {
			t.Errorf("%s runs %q", host.Name, host.Version)
		}
	}

	t.Log("A binary with an older etcd says so, and leaves the data alone.")
	old, dropIn := nodes[2], "/etc/systemd/system/etcdpivot.service.d/older.conf"
	old.WriteFile(dropIn, []byte("[Service]\nEnvironment="+etcdOff(t, -1)+"\n"))
	old.Run("sh", "-c", "systemctl daemon-reload && systemctl restart etcdpivot")
	awaitCondition(t, nodes[0], api.ConditionDegraded, "is older than the cluster's")
	written.write(t, old)
	if got := old.Run("systemctl", "show", "--value", "--property", "NRestarts", nodePod); got != "0\n" || servesOn(old) {
		t.Errorf("it is not blocked: it serves, or has restarted %s times", strings.TrimSpace(got))
	}
	old.Run("sh", "-c", "rm "+dropIn+" && systemctl daemon-reload && systemctl restart etcdpivot")
	awaitHealthy(t, nodes[0])
	written.verify(t, nodes)
}

//go:build kubelet && migration

package kubelet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// swapPoints are the crash points that both directions pass, in order.
var swapPoints = []string{
	"swap-turn", "swap-apiserver-stopped", "swap-resigned", "swap-stopped", "swap-renamed", "swap-moved",
	"swap-started", "swap-served", "swap-apiserver-started", "swap-released",
}

func killAt(t testing.TB, m *machines.Machine, point, command string) {
	t.Helper()
	exits(t, m, 137, "ETCDPIVOT_CRASH_ALWAYS="+point+" "+command+"; exit $?")
}

func wantAPIServerOn(t testing.TB, m *machines.Machine, address string) {
	t.Helper()
	const command = `curl -fsk https://127.0.0.1:6443/readyz; tr '\0' ' ' </proc/$(systemctl show --value -p MainPID kube-apiserver)/cmdline`
	exits(t, m, 0, command, "ok", "https://"+address+" ", "--service-account-issuer=50% of $a name ")
}

func TestSwapGoesOnAfterAKillAtEachStep(t *testing.T) {
	t.Parallel()
	c := newStockUnits(t, newestStock, 3, "")
	m, other := c.nodes[1], c.nodes[2]
	c.addAPIServer(m)
	before := stockFiles(m)
	c.adopt("")
	lead := func() {
		// etcdctl finds the leader among the endpoints.
		m.Run("sh", "-c", fmt.Sprintf("%s --endpoints 10.0.0.11:2379,10.0.0.13:2379 move-leader %x", etcdctl, c.status(m).Header.MemberId))
	}
	for i, point := range append([]string{"swap-gateway-started"}, swapPoints...) {
		t.Log(point)
		lead()
		killAt(t, m, point, takeOver)
		if point == "swap-moved" {
			exits(t, other, 1, takeOver+" --timeout 3s", "cp-2 has the turn", "timed out")
			m.Reboot()
		}
		exits(t, m, 0, takeOver)
		c.verify()
		c.wantVersions(m, "3.7", "3.6")
		wantAPIServerOn(t, m, gatewayAddress)

		lead()
		killAt(t, m, append([]string{"swap-ours-removed"}, swapPoints...)[i], handBack)
		exits(t, m, 0, handBack)
		c.wantAsBefore(m, before)
		wantAPIServerOn(t, m, "127.0.0.1:2379")
	}

	t.Log("The opposite command goes on from a kill too.")
	for _, point := range []string{"swap-turn", "swap-renamed", "swap-started"} {
		killAt(t, m, point, takeOver)
		exits(t, m, 0, handBack)
		c.wantAsBefore(m, before)
	}
	exits(t, m, 0, takeOver)
	killAt(t, m, "swap-moved", handBack)
	for _, m := range []*machines.Machine{m, other, c.nodes[0]} {
		exits(t, m, 0, takeOver)
	}
	awaitHealthy(t, m)
	c.wantVersions(m, "3.7", "3.7")

	t.Log("So does each step of a whole ejection.")
	const begin = "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes"
	killAt(t, c.nodes[0], "eject-begun", begin)
	exits(t, m, 3, handBack, "admin bundle again")
	killAt(t, c.nodes[0], "eject-files-stored", begin)
	exits(t, m, 3, handBack, "admin bundle again")
	exits(t, c.nodes[0], 0, begin)
	killAt(t, m, "swap-stock-defined", handBack)
	killAt(t, m, "swap-renamed", handBack)
	exits(t, m, 0, handBack)
	exits(t, c.nodes[0], 0, begin, "on each of cp-1, cp-3.")
	exits(t, other, 0, handBack)
	exits(t, c.nodes[0], 0, handBack)
	c.wantAsBefore(m, before)
	wantAPIServerOn(t, m, "127.0.0.1:2379")
}

func TestSwapGoesOnWithoutADeadNode(t *testing.T) {
	t.Parallel()
	c := newStockUnits(t, newestStock, 3, "")
	first, second, dead := c.nodes[0], c.nodes[1], c.nodes[2]
	c.adopt("")
	id := c.status(dead).Header.MemberId
	exits(t, first, 0, takeOver)
	killAt(t, dead, "swap-stopped", takeOver)
	dead.PowerOff()
	exits(t, second, 1, takeOver+" --timeout 15s", "cp-3 has the turn")
	exits(t, first, 0, fmt.Sprintf("%s member remove %x", etcdctl, id))
	exits(t, second, 3, takeOver, "--yes")
	exits(t, second, 0, takeOver+" --yes")
	c.wantVersions(second, "3.7", "3.7")

	dead.Boot()
	dead.Run("sh", "-c", "systemctl stop etcdpivot-gateway; rm -rf /etc/systemd/system/* /etc/etcdpivot /var/lib/etcd*; systemctl daemon-reload")
	exits(t, dead, 0, takeOver)
	if status := awaitHealthy(t, first); memberOf(status, dead.Name).ID == api.ID(id) || !strings.Contains(c.founded, status.ClusterID.String()) {
		t.Errorf("the cluster was %s, and is %+v", c.founded, status)
	}
}

func TestSwapOfALoneMemberOnItsOwnDisk(t *testing.T) {
	t.Parallel()
	c := newStockUnits(t, newestStock, 1, "mount -t tmpfs -o size=300m disk /var/lib/etcd")
	m := c.nodes[0]
	before := stockFiles(m)

	t.Log("Each cluster that cannot be adopted is refused, and nothing is written.")
	refused := func(flags string, says ...string) {
		t.Helper()
		exits(t, m, 3, "etcdpivot adopt --out prod "+flags, says...)
		if m.Has("prod") {
			t.Fatal("it has written the bundles")
		}
	}
	refused("--endpoints http://127.0.0.1:2379", "does not use TLS")
	refused("--endpoints 127.0.0.1:9", "no member answers")
	refused("--ca-key /root/absent.key", "absent.key", "--ca-key")
	refused("--ca-key /etc/etcd/pki/peer.key", "does not match", "--ca-key")
	id := fmt.Sprintf("%x", c.status(m).Header.MemberId)
	for _, accident := range []struct{ cause, says, cure string }{
		{"fallocate -l 100m /var/lib/etcd/filler", "make room", "rm /var/lib/etcd/filler"},
		{etcdctl + "member update " + id + " --peer-urls https://cp-1:2380", "has a DNS name", etcdctl + "member update " + id + " --peer-urls https://10.0.0.11:2380"},
		{etcdctl + "member add new --learner --peer-urls https://10.0.0.11:2390", "is a learner", etcdctl + "member remove $(" + etcdctl + "member list | grep unstarted | cut -d, -f1)"},
		{etcdctl + "user add root:secret; " + etcdctl + "auth enable", "auth disable", etcdctl + "--user root:secret auth disable"},
		{
			`curl -sf --cacert /etc/etcd/pki/ca.crt --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key https://127.0.0.1:2379/v3/maintenance/alarm -d '{"action": "ACTIVATE", "memberID": "1", "alarm": "NOSPACE"}'`,
			"NOSPACE", etcdctl + "alarm disarm",
		},
	} {
		m.Run("sh", "-ec", accident.cause)
		refused("", accident.says)
		m.Run("sh", "-ec", accident.cure)
	}

	c.adopt("")
	exits(t, m, 3, takeOver+" --yes", "another file system", "/var/lib/etcd/etcdpivot")
	c.adopt("s,dataDir:.*,dataDir: /var/lib/etcd/etcdpivot,")
	exits(t, m, 3, takeOver, "--yes")
	if m.Has("/etc/etcdpivot") {
		t.Error("a refused install has copied the bundle")
	}
	killAt(t, m, "swap-moved", takeOver+" --yes")
	exits(t, m, 0, takeOver+" --yes && etcdpivot wait --for Complete --timeout 1m", "kubeadm reset")
	c.verify()
	c.wantVersions(m, "3.7", "3.7")
	exits(t, m, 0, "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes")
	exits(t, m, 3, handBack, "--yes")
	exits(t, m, 0, handBack+" --yes")
	c.wantAsBefore(m, before)
}

func TestSwapRefusesAnEtcdThatIsTooOld(t *testing.T) {
	t.Parallel()
	c := newStockUnits(t, "3.5.21", 1, "")
	exits(t, c.nodes[0], 3, "etcdpivot adopt --out prod", "3.5.21", "etcdpivot restore")
}

func TestSwapToNewUnitsAndBack(t *testing.T) {
	t.Parallel()
	c := newStockSite(t, 3, true)
	first := c.nodes[0]
	c.site.Provide(stockEtcd(t, embeddedStock))
	first.WriteFile("/root/cluster.yaml", []byte(`apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {node: cp-1}
nodes: [{name: cp-1, address: 10.0.0.11}, {name: cp-2, address: 10.0.0.12}, {name: cp-3, address: 10.0.0.13}]
runtime: Systemd
publish: {enabled: false}
clientPort: {extraAddresses: ["127.0.0.1:2379"]}
storage: {dataDir: /var/lib/50% data, walDir: /opt/wal}
`))
	first.Run("etcdpivot", "render", "--config", "cluster.yaml", "--out", "born")
	for _, m := range c.nodes {
		first.Run("scp", "-r", "born/hosts/"+m.Name, m.Name+":bundle")
		m.Run("sh", "-ec", takeOver+"; cp -r bundle/pki pki")
	}
	awaitHealthy(t, first)
	c.client = clientFiles{"/root/pki/ca.crt", "/root/pki/apiserver-client.crt", "/root/pki/apiserver-client.key"}
	c.begin()
	first.Run("systemctl", "stop", "etcdpivot")
	exits(t, first, 3, "etcdpivot eject --assets born/admin --yes", "every member")
	first.Run("systemctl", "start", "etcdpivot")
	awaitHealthy(t, first)

	exits(t, first, 0, "etcdpivot eject --assets born/admin --yes")
	for _, m := range c.nodes {
		exits(t, m, 0, handBack+" && test ! -e /etc/etcd/pki/ca.key")
		c.verify()
	}
	first.Reboot()
	c.verify()

	t.Log("Stock 3.7 is adopted in turn.")
	first.Run("cp", "born/admin/private/ca.key", "/etc/etcd/pki/ca.key")
	c.adopt("")
	for _, m := range c.nodes {
		exits(t, m, 0, takeOver)
		c.verify()
	}
	awaitHealthy(t, first)
}

func TestSwapByHand(t *testing.T) {
	t.Parallel()
	c := newStockUnits(t, oldestStock, 3, "")
	c.adopt("")
	swap := func(m *machines.Machine) {
		m.WriteFile("/etc/systemd/system/by-hand.service", []byte("[Service]\nUser=nobody\nExecStart=etcdpivot node --assets /opt/bundle --data-dir /var/lib/etcd\n"))
		m.Run("sh", "-ec", "cp -rT bundle /opt/bundle; chown -R nobody /opt/bundle; systemctl stop etcd; systemctl start by-hand")
		c.verify()
	}
	for _, m := range c.nodes[:2] {
		swap(m)
		c.wantVersions(m, "3.7", "3.6")
	}
	c.nodes[1].Run("sh", "-ec", "systemctl stop by-hand; systemctl start etcd")
	c.wantVersions(c.nodes[1], oldestStock, "3.6")
	swap(c.nodes[2])
	swap(c.nodes[1])
	exits(t, c.nodes[0], 0, "etcdpivot wait --assets prod/admin --for Complete --timeout 2m")
	c.wantVersions(c.nodes[0], "3.7", "3.7")

	exits(t, c.nodes[0], 0, "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes")
	for _, m := range c.nodes {
		m.Run("sh", "-ec", "systemctl stop by-hand; systemctl start etcd")
		c.verify()
		c.wantVersions(m, oldestStock, "3.6")
	}
}

func TestSwapOfAGatewayGoesOnAfterAKill(t *testing.T) {
	t.Parallel()
	const replace = "etcdpivot gateway replace"
	c := newStockUnits(t, newestStock, 3, "")
	m, other := c.nodes[1], c.nodes[2]
	c.addAPIServer(m)
	c.adopt("")
	exits(t, m, 0, takeOver)
	exits(t, m, 3, replace, "being adopted")
	exits(t, other, 0, takeOver)
	exits(t, c.nodes[0], 0, takeOver)
	awaitHealthy(t, m)
	exits(t, m, 0, replace, "is up to date")
	exits(t, m, 2, replace+" --assets bundle", "without --assets")
	for _, m := range c.nodes {
		deliver(t, m, nextBinary(t))
		m.Run("sh", "-ec", "install new/etcdpivot /usr/local/bin/etcdpivot; systemctl restart etcdpivot")
		awaitHealthy(t, m)
	}
	exits(t, m, 0, "etcdpivot status; "+replace+" --dry-run", "cp-2: its gateway is outdated", "would be replaced")
	exits(t, other, 3, replace, "no kube-apiserver", "--yes")
	other.Run("systemctl", "stop", "etcdpivot")
	exits(t, m, 3, replace, "cp-3")
	other.Run("systemctl", "start", "etcdpivot")
	awaitHealthy(t, m)

	killAt(t, m, "gateway-apiserver-stopped", replace)
	killAt(t, m, "gateway-stopped", replace)
	exits(t, other, 1, replace+" --yes --timeout 5s", "timed out after 5s: cp-2 has the turn")
	m.Reboot()
	awaitHealthy(t, m)
	exits(t, m, 0, replace, "has been replaced")
	wantAPIServerOn(t, m, gatewayAddress)
	exits(t, other, 0, replace+" --yes")
	exits(t, c.nodes[0], 0, replace+" --yes -o json", `"changed": true`)
	wantGateways(t, m, nextVersion)
}

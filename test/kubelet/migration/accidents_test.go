//go:build heavy

package migration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// swapPoints are the crash points that both directions pass, in order.
var swapPoints = []string{
	"swap-turn", "swap-apiserver-stopped", "swap-resigned", "swap-stopped", "swap-renamed", "swap-moved",
	"swap-started", "swap-served", "swap-apiserver-started", "swap-released",
}

func killAt(t testing.TB, m *machines.Machine, point, command string) {
	t.Helper()
	kubelet.Exits(t, m, 137, "ETCDPIVOT_CRASH_ALWAYS="+point+" "+command+"; exit $?")
}

func wantAPIServerOn(t testing.TB, m *machines.Machine, address string) {
	t.Helper()
	const command = `curl -fsk https://127.0.0.1:6443/readyz; tr '\0' ' ' </proc/$(systemctl show --value -p MainPID kube-apiserver)/cmdline`
	kubelet.Exits(t, m, 0, command, "ok", "https://"+address+" ", "--service-account-issuer=50% of $a name ")
}

func TestSwapGoesOnAfterAKillAtEachStep(t *testing.T) {
	t.Parallel()
	c := kubelet.NewStockUnits(t, kubelet.NewestStock, 3, "")
	m, other := c.Nodes[1], c.Nodes[2]
	c.AddAPIServer(m)
	before := kubelet.StockFiles(m)
	c.Adopt("")
	lead := func() {
		// etcdctl finds the leader among the endpoints.
		m.Run("sh", "-c", fmt.Sprintf("%s --endpoints 10.0.0.11:2379,10.0.0.13:2379 move-leader %x", kubelet.Etcdctl, c.Status(m).Header.MemberId))
	}
	for i, point := range append([]string{"swap-gateway-started"}, swapPoints...) {
		t.Log(point)
		lead()
		killAt(t, m, point, kubelet.TakeOver)
		if point == "swap-moved" {
			kubelet.Exits(t, other, 1, kubelet.TakeOver+" --timeout 3s", "cp-2 has the turn", "timed out")
			m.Reboot()
		}
		kubelet.Exits(t, m, 0, kubelet.TakeOver)
		c.Verify()
		c.WantVersions(m, "3.7", "3.6")
		wantAPIServerOn(t, m, kubelet.GatewayAddress)

		lead()
		killAt(t, m, append([]string{"swap-ours-removed"}, swapPoints...)[i], kubelet.HandBack)
		kubelet.Exits(t, m, 0, kubelet.HandBack)
		c.WantAsBefore(m, before)
		wantAPIServerOn(t, m, "127.0.0.1:2379")
	}

	t.Log("The opposite command goes on from a kill too.")
	for _, point := range []string{"swap-turn", "swap-renamed", "swap-started"} {
		killAt(t, m, point, kubelet.TakeOver)
		kubelet.Exits(t, m, 0, kubelet.HandBack)
		c.WantAsBefore(m, before)
	}
	kubelet.Exits(t, m, 0, kubelet.TakeOver)
	killAt(t, m, "swap-moved", kubelet.HandBack)
	for _, m := range []*machines.Machine{m, other, c.Nodes[0]} {
		kubelet.Exits(t, m, 0, kubelet.TakeOver)
	}
	kubelet.AwaitHealthy(t, m)
	c.WantVersions(m, "3.7", "3.7")

	t.Log("So does each step of a whole ejection.")
	const begin = "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes"
	killAt(t, c.Nodes[0], "eject-begun", begin)
	kubelet.Exits(t, m, 3, kubelet.HandBack, "admin bundle again")
	killAt(t, c.Nodes[0], "eject-files-stored", begin)
	kubelet.Exits(t, m, 3, kubelet.HandBack, "admin bundle again")
	kubelet.Exits(t, c.Nodes[0], 0, begin)
	killAt(t, m, "swap-stock-defined", kubelet.HandBack)
	killAt(t, m, "swap-renamed", kubelet.HandBack)
	kubelet.Exits(t, m, 0, kubelet.HandBack)
	kubelet.Exits(t, c.Nodes[0], 0, begin, "on each of cp-1, cp-3.")
	kubelet.Exits(t, other, 0, kubelet.HandBack)
	kubelet.Exits(t, c.Nodes[0], 0, kubelet.HandBack)
	c.WantAsBefore(m, before)
	wantAPIServerOn(t, m, "127.0.0.1:2379")
}

func TestSwapGoesOnWithoutADeadNode(t *testing.T) {
	t.Parallel()
	c := kubelet.NewStockUnits(t, kubelet.NewestStock, 3, "")
	first, second, dead := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.Adopt("")
	id := c.Status(dead).Header.MemberId
	kubelet.Exits(t, first, 0, kubelet.TakeOver)
	killAt(t, dead, "swap-stopped", kubelet.TakeOver)
	dead.PowerOff()
	kubelet.Exits(t, second, 1, kubelet.TakeOver+" --timeout 15s", "cp-3 has the turn")
	kubelet.Exits(t, first, 0, fmt.Sprintf("%s member remove %x", kubelet.Etcdctl, id))
	kubelet.Exits(t, second, 3, kubelet.TakeOver, "--yes")
	kubelet.Exits(t, second, 0, kubelet.TakeOver+" --yes")
	c.WantVersions(second, "3.7", "3.7")

	dead.Boot()
	dead.Run("sh", "-c", "systemctl stop etcdpivot-gateway; rm -rf /etc/systemd/system/* /etc/etcdpivot /var/lib/etcd*; systemctl daemon-reload")
	kubelet.Exits(t, dead, 0, kubelet.TakeOver)
	if status := kubelet.AwaitHealthy(t, first); kubelet.MemberOf(status, dead.Name).ID == api.ID(id) || !strings.Contains(c.Founded, status.ClusterID.String()) {
		t.Errorf("the cluster was %s, and is %+v", c.Founded, status)
	}
}

func TestSwapOfALoneMemberOnItsOwnDisk(t *testing.T) {
	t.Parallel()
	c := kubelet.NewStockUnits(t, kubelet.NewestStock, 1, "mount -t tmpfs -o size=300m disk /var/lib/etcd")
	m := c.Nodes[0]
	before := kubelet.StockFiles(m)

	t.Log("Each cluster that cannot be adopted is refused, and nothing is written.")
	refused := func(flags string, says ...string) {
		t.Helper()
		kubelet.Exits(t, m, 3, "etcdpivot adopt --out prod "+flags, says...)
		if m.Has("prod") {
			t.Fatal("it has written the bundles")
		}
	}
	refused("--endpoints http://127.0.0.1:2379", "does not use TLS")
	refused("--endpoints 127.0.0.1:9", "no member answers")
	refused("--ca-key /root/absent.key", "absent.key", "--ca-key")
	refused("--ca-key /etc/etcd/pki/peer.key", "does not match", "--ca-key")
	id := fmt.Sprintf("%x", c.Status(m).Header.MemberId)
	for _, accident := range []struct{ cause, says, cure string }{
		{"fallocate -l 100m /var/lib/etcd/filler", "make room", "rm /var/lib/etcd/filler"},
		{kubelet.Etcdctl + "member update " + id + " --peer-urls https://cp-1:2380", "has a DNS name", kubelet.Etcdctl + "member update " + id + " --peer-urls https://10.0.0.11:2380"},
		{kubelet.Etcdctl + "member add new --learner --peer-urls https://10.0.0.11:2390", "is a learner", kubelet.Etcdctl + "member remove $(" + kubelet.Etcdctl + "member list | grep unstarted | cut -d, -f1)"},
		{kubelet.Etcdctl + "user add root:secret; " + kubelet.Etcdctl + "auth enable", "auth disable", kubelet.Etcdctl + "--user root:secret auth disable"},
		{
			`curl -sf --cacert /etc/etcd/pki/ca.crt --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key https://127.0.0.1:2379/v3/maintenance/alarm -d '{"action": "ACTIVATE", "memberID": "1", "alarm": "NOSPACE"}'`,
			"NOSPACE", kubelet.Etcdctl + "alarm disarm",
		},
	} {
		m.Run("sh", "-ec", accident.cause)
		refused("", accident.says)
		m.Run("sh", "-ec", accident.cure)
	}

	c.Adopt("")
	kubelet.Exits(t, m, 3, kubelet.TakeOver+" --yes", "another file system", "/var/lib/etcd/etcdpivot")
	c.Adopt("s,dataDir:.*,dataDir: /var/lib/etcd/etcdpivot,")
	kubelet.Exits(t, m, 3, kubelet.TakeOver, "--yes")
	if m.Has("/etc/etcdpivot") {
		t.Error("a refused install has copied the bundle")
	}
	killAt(t, m, "swap-moved", kubelet.TakeOver+" --yes")
	kubelet.Exits(t, m, 0, kubelet.TakeOver+" --yes && etcdpivot wait --for Complete --timeout 1m", "kubeadm reset")
	c.Verify()
	c.WantVersions(m, "3.7", "3.7")
	kubelet.Exits(t, m, 0, "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes")
	kubelet.Exits(t, m, 3, kubelet.HandBack, "--yes")
	kubelet.Exits(t, m, 0, kubelet.HandBack+" --yes")
	c.WantAsBefore(m, before)
}

func TestSwapRefusesAnEtcdThatIsTooOld(t *testing.T) {
	t.Parallel()
	c := kubelet.NewStockUnits(t, "3.5.21", 1, "")
	kubelet.Exits(t, c.Nodes[0], 3, "etcdpivot adopt --out prod", "3.5.21", "etcdpivot restore")
}

func TestSwapToNewUnitsAndBack(t *testing.T) {
	t.Parallel()
	c := kubelet.NewStockSite(t, 3, true)
	first := c.Nodes[0]
	c.Site.Provide(kubelet.StockEtcd(t, kubelet.EmbeddedStock))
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
	for _, m := range c.Nodes {
		first.Run("scp", "-r", "born/hosts/"+m.Name, m.Name+":bundle")
		m.Run("sh", "-ec", kubelet.TakeOver+"; cp -r bundle/pki pki")
	}
	kubelet.AwaitHealthy(t, first)
	c.Client = kubelet.ClientFiles{
		CA:   "/root/pki/ca.crt",
		Cert: "/root/pki/apiserver-client.crt",
		Key:  "/root/pki/apiserver-client.key",
	}
	c.Begin()
	first.Run("systemctl", "stop", "etcdpivot")
	kubelet.Exits(t, first, 3, "etcdpivot eject --assets born/admin --yes", "every member")
	first.Run("systemctl", "start", "etcdpivot")
	kubelet.AwaitHealthy(t, first)

	kubelet.Exits(t, first, 0, "etcdpivot eject --assets born/admin --yes")
	for _, m := range c.Nodes {
		kubelet.Exits(t, m, 0, kubelet.HandBack+" && test ! -e /etc/etcd/pki/ca.key")
		c.Verify()
	}
	first.Reboot()
	c.Verify()

	t.Log("Stock 3.7 is adopted in turn.")
	first.Run("cp", "born/admin/private/ca.key", "/etc/etcd/pki/ca.key")
	c.Adopt("")
	for _, m := range c.Nodes {
		kubelet.Exits(t, m, 0, kubelet.TakeOver)
		c.Verify()
	}
	kubelet.AwaitHealthy(t, first)
}

func TestSwapByHand(t *testing.T) {
	t.Parallel()
	c := kubelet.NewStockUnits(t, kubelet.OldestStock, 3, "")
	c.Adopt("")
	swap := func(m *machines.Machine) {
		m.WriteFile("/etc/systemd/system/by-hand.service", []byte("[Service]\nUser=nobody\nExecStart=etcdpivot node --assets /opt/bundle --data-dir /var/lib/etcd\n"))
		m.Run("sh", "-ec", "cp -rT bundle /opt/bundle; chown -R nobody /opt/bundle; systemctl stop etcd; systemctl start by-hand")
		c.Verify()
	}
	for _, m := range c.Nodes[:2] {
		swap(m)
		c.WantVersions(m, "3.7", "3.6")
	}
	c.Nodes[1].Run("sh", "-ec", "systemctl stop by-hand; systemctl start etcd")
	c.WantVersions(c.Nodes[1], kubelet.OldestStock, "3.6")
	swap(c.Nodes[2])
	swap(c.Nodes[1])
	kubelet.Exits(t, c.Nodes[0], 0, "etcdpivot wait --assets prod/admin --for Complete --timeout 2m")
	c.WantVersions(c.Nodes[0], "3.7", "3.7")

	kubelet.Exits(t, c.Nodes[0], 0, "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes")
	for _, m := range c.Nodes {
		m.Run("sh", "-ec", "systemctl stop by-hand; systemctl start etcd")
		c.Verify()
		c.WantVersions(m, kubelet.OldestStock, "3.6")
	}
}

func TestSwapOfAGatewayGoesOnAfterAKill(t *testing.T) {
	t.Parallel()
	const replace = "etcdpivot gateway replace"
	c := kubelet.NewStockUnits(t, kubelet.NewestStock, 3, "")
	m, other := c.Nodes[1], c.Nodes[2]
	c.AddAPIServer(m)
	c.Adopt("")
	kubelet.Exits(t, m, 0, kubelet.TakeOver)
	kubelet.Exits(t, m, 3, replace, "being adopted")
	kubelet.Exits(t, other, 0, kubelet.TakeOver)
	kubelet.Exits(t, c.Nodes[0], 0, kubelet.TakeOver)
	kubelet.AwaitHealthy(t, m)
	kubelet.Exits(t, m, 0, replace, "is up to date")
	kubelet.Exits(t, m, 2, replace+" --assets bundle", "without --assets")
	for _, m := range c.Nodes {
		kubelet.Deliver(t, m, kubelet.NextBinary(t))
		m.Run("sh", "-ec", "install new/etcdpivot /usr/local/bin/etcdpivot; systemctl restart etcdpivot")
		kubelet.AwaitHealthy(t, m)
	}
	kubelet.Exits(t, m, 0, "etcdpivot status; "+replace+" --dry-run", "cp-1, cp-2, cp-3: its gateway is outdated", "would be replaced")
	kubelet.Exits(t, other, 3, replace, "no kube-apiserver", "--yes")
	other.Run("systemctl", "stop", "etcdpivot")
	kubelet.Exits(t, m, 3, replace, "cp-3")
	other.Run("systemctl", "start", "etcdpivot")
	kubelet.AwaitHealthy(t, m)

	killAt(t, m, "gateway-apiserver-stopped", replace)
	killAt(t, m, "gateway-stopped", replace)
	kubelet.Exits(t, other, 1, replace+" --yes --timeout 5s", "timed out after 5s: cp-2 is cordoned")
	m.Reboot()
	kubelet.Exits(t, m, 0, replace, "has been replaced")
	kubelet.AwaitHealthy(t, m)
	wantAPIServerOn(t, m, kubelet.GatewayAddress)
	kubelet.Exits(t, other, 0, replace+" --yes")
	kubelet.Exits(t, c.Nodes[0], 0, replace+" --yes -o json", `"changed": true`)
	kubelet.WantGateways(t, m, kubelet.NextVersion)
}

//go:build heavy

package lifecycle

import (
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func TestUnitsAreAdoptedAndEjected(t *testing.T) {
	t.Parallel()
	c := kubelet.NewStockUnits(t, kubelet.OldestStock, 3, "")
	first, before := c.Nodes[0], map[*machines.Machine]string{}
	for _, m := range c.Nodes {
		before[m] = kubelet.StockFiles(m)
	}
	kubelet.Exits(t, first, 0, "etcdpivot adopt --out prod --dry-run && test ! -e prod", "advises 3.6.11", "--max-txn-ops ", "4.0 GiB", "etcd.example.com", "127.0.0.1:2379", "(leader)")
	kubelet.ReadGuide(t, c.Site, "adopt.md").Follow("Without kubeadm")
	kubelet.Exits(t, first, 0, "etcdpivot adopt --out other -o json", `"changed": true`)
	kubelet.Exits(t, first, 0, "etcdpivot adopt --out other -o json", `"changed": false`)

	kubelet.Exits(t, first, 0, "etcdpivot doctor --assets bundle", "takes over from stock etcd")

	t.Log("The wrong bundle is refused. A member that cannot start is put back.")
	order := c.LeaderLast()
	kubelet.Exits(t, first, 3, "etcdpivot install --assets prod/hosts/cp-2", "use this host's own bundle")
	c.Adopt("s/rolloutTimeout.*/rolloutTimeout: 8s/")
	const broken = "/etc/systemd/system/etcdpivot.service.d/broken.conf"
	order[0].WriteFile(broken, []byte("[Service]\nEnvironment=ETCDPIVOT_CRASH_ALWAYS=member-starting\n"))
	kubelet.Exits(t, order[0], 1, kubelet.TakeOver, "does not serve", "runs as it did before")
	order[0].Run("rm", broken)
	c.WantAsBefore(order[0], before[order[0]])
	c.Adopt("s/rolloutTimeout.*/rolloutTimeout: 2m/")

	t.Log("Two installs that start together take turns, and the cluster stays at its version.")
	members := c.Watch()
	for _, p := range []*kubelet.Process{kubelet.Start(t, order[0], "sh", "-c", kubelet.TakeOver), kubelet.Start(t, order[1], "sh", "-c", kubelet.TakeOver)} {
		p.Succeeds(t)
	}
	if out := kubelet.Turns(members.Stop(t)); len(out) != 2 {
		t.Errorf("%q were out of service", out)
	}
	c.Verify()
	c.WantVersions(order[0], "3.7", "3.6")
	if status, err := kubelet.StatusOn(order[0]); err != nil || !kubelet.MemberOf(status, order[2].Name).Stock || kubelet.MemberOf(status, order[1].Name).Stock || status.Is(api.ConditionDegraded) {
		t.Fatalf("with %s still stock the status is %+v (%v)", order[2].Name, status, err)
	}
	kubelet.Exits(t, order[0], 0, "etcdpivot status", "leader (stock)", `Cure:    run "etcdpivot install"`)
	kubelet.Exits(t, order[0], 0, "etcdpivot doctor", `cure: run "etcdpivot install"`)
	kubelet.Exits(t, order[2], 0, "etcdpivot doctor --assets bundle", "takes over from stock etcd")
	kubelet.Exits(t, order[0], 0, kubelet.TakeOver)

	t.Log("One goes back, and comes in again.")
	kubelet.Exits(t, order[1], 0, kubelet.HandBack+" -o json && "+kubelet.HandBack, `"changed": true`, "ejected already")
	kubelet.Exits(t, order[1], 0, kubelet.HandBack+" -o json", `"changed": false`)
	c.WantAsBefore(order[1], before[order[1]])
	kubelet.Exits(t, order[1], 0, kubelet.TakeOver)
	kubelet.Exits(t, order[2], 0, kubelet.TakeOver)
	kubelet.AwaitHealthy(t, first)
	c.Verify()
	c.WantVersions(first, "3.7", "3.7")
	kubelet.Exits(t, first, 0, "etcdpivot config get", "maxTxnOps: 256")
	kubelet.Exits(t, first, 0, kubelet.Etcdctl+"--endpoints https://10.0.0.11:2379 endpoint health && openssl x509 -in /etc/etcdpivot/private/host.pem -noout -checkhost etcd.example.com", "does match")
	const asPeer = "curl -sf --cacert /etc/etcd/pki/ca.crt --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key https://10.0.0.12:2380/version"
	kubelet.Exits(t, first, 0, "! "+asPeer)
	kubelet.Exits(t, first, 3, "etcdpivot adopt --out prod --endpoints 10.0.0.11:2379 --cacert prod/admin/pki/ca.crt --ca-key prod/admin/private/ca.key --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key", "already")

	t.Log("A reboot does not bring stock etcd back.")
	order[0].Reboot()
	kubelet.AwaitHealthy(t, first)
	kubelet.Exits(t, order[0], 3, "systemctl is-active etcd")

	t.Log("An ejection needs its first step, consent, and the right binary. It can be cancelled.")
	kubelet.Exits(t, first, 3, kubelet.HandBack, "admin bundle")
	kubelet.Exits(t, first, 2, "etcdpivot eject --assets prod/admin --etcd-version 3.5", "snapshot convert")
	kubelet.Exits(t, first, 3, "etcdpivot eject --assets prod/admin", "you give up", "--yes")
	kubelet.Exits(t, first, 0, "etcdpivot eject --assets prod/admin --yes -o json && "+asPeer, `"changed": true`)
	kubelet.Exits(t, first, 0, "etcdpivot doctor", `cure: run "etcdpivot eject"`)
	kubelet.Exits(t, first, 3, kubelet.HandBack, "is etcd 3.6.5")
	kubelet.Exits(t, first, 0, "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes")
	c.WantVersions(first, "3.7", "3.6")
	kubelet.Exits(t, first, 0, "etcdpivot eject --assets prod/admin --cancel && test ! -e /etc/etcdpivot/private/eject")
	c.WantVersions(first, "3.7", "3.7")

	kubelet.ReadGuide(t, c.Site, "eject.md").Follow("Begin the ejection", "Hand each node back")
	for _, m := range c.Nodes {
		c.WantAsBefore(m, before[m])
		c.WantVersions(m, kubelet.OldestStock, "3.6")
	}
	if keys := first.Run("sh", "-c", kubelet.Etcdctl+"get --prefix --keys-only /etcdpivot"); strings.TrimSpace(keys) != "" {
		t.Errorf("etcd still has %s", keys)
	}
}

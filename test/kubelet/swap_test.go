//go:build kubelet

package kubelet

import (
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const (
	takeOver = "etcdpivot install --assets bundle"
	handBack = "etcdpivot eject"
	etcdctl  = "etcdctl --cacert /etc/etcd/pki/ca.crt --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key --endpoints https://127.0.0.1:2379 "
)

// stockFiles describes all that a swap must put back.
func stockFiles(m *machines.Machine) string {
	return m.Run("sh", "-c", `find /etc/systemd/system /etc/etcd -type f -exec md5sum {} + | sort
		find /var/lib/etcd -printf '%u:%g\n' | sort -u; ls /var/lib/etcd/member; systemctl is-active etcd`)
}

func (c *stockCluster) wantAsBefore(m *machines.Machine, before string) {
	c.t.Helper()
	c.verify()
	machines.Eventually(c.t, m.Name+"'s unit is active", func() error {
		_, err := m.Try("systemctl", "is-active", "etcd")
		return err
	})
	if after := stockFiles(m); after != before {
		c.t.Fatalf("%s had\n%s\nand now has\n%s", m.Name, before, after)
	}
}

func TestUnitsAreAdoptedAndEjected(t *testing.T) {
	t.Parallel()
	c := newStockUnits(t, oldestStock, 3, "")
	first, before := c.nodes[0], map[*machines.Machine]string{}
	for _, m := range c.nodes {
		before[m] = stockFiles(m)
	}
	exits(t, first, 0, "etcdpivot adopt --out prod --dry-run && test ! -e prod", "advises 3.6.11", "--max-txn-ops ", "4.0 GiB", "etcd.example.com", "127.0.0.1:2379", "(leader)")
	readGuide(t, c.site, "adopt.md").follow("Without kubeadm")
	exits(t, first, 0, "etcdpivot adopt --out other -o json", `"changed": true`)
	exits(t, first, 0, "etcdpivot adopt --out other -o json", `"changed": false`)

	exits(t, first, 0, "etcdpivot doctor --assets bundle", "takes over from stock etcd")

	t.Log("The wrong bundle is refused. A member that cannot start is put back.")
	order := c.leaderLast()
	exits(t, first, 3, "etcdpivot install --assets prod/hosts/cp-2", "use this host's own bundle")
	c.adopt("s/rolloutTimeout.*/rolloutTimeout: 8s/")
	const broken = "/etc/systemd/system/etcdpivot.service.d/broken.conf"
	order[0].WriteFile(broken, []byte("[Service]\nEnvironment=ETCDPIVOT_CRASH_ALWAYS=member-starting\n"))
	exits(t, order[0], 1, takeOver, "does not serve", "runs as it did before")
	order[0].Run("rm", broken)
	c.wantAsBefore(order[0], before[order[0]])
	c.adopt("s/rolloutTimeout.*/rolloutTimeout: 2m/")

	t.Log("Two installs that start together take turns, and the cluster stays at its version.")
	members := c.watch()
	for _, p := range []*process{start(t, order[0], "sh", "-c", takeOver), start(t, order[1], "sh", "-c", takeOver)} {
		p.succeeds(t)
	}
	if out := turns(members.stop(t)); len(out) != 2 {
		t.Errorf("%q were out of service", out)
	}
	c.verify()
	c.wantVersions(order[0], "3.7", "3.6")
	if status, err := statusOn(order[0]); err != nil || !memberOf(status, order[2].Name).Stock || memberOf(status, order[1].Name).Stock || status.Is(api.ConditionDegraded) {
		t.Fatalf("with %s still stock the status is %+v (%v)", order[2].Name, status, err)
	}
	exits(t, order[0], 0, "etcdpivot status", "leader (stock)", `Cure:    Run "etcdpivot install"`)
	exits(t, order[0], 0, "etcdpivot doctor", `cure: run "etcdpivot install"`)
	exits(t, order[2], 0, "etcdpivot doctor --assets bundle", "takes over from stock etcd")
	exits(t, order[0], 0, takeOver)

	t.Log("One goes back, and comes in again.")
	exits(t, order[1], 0, handBack+" -o json && "+handBack, `"changed": true`, "ejected already")
	exits(t, order[1], 0, handBack+" -o json", `"changed": false`)
	c.wantAsBefore(order[1], before[order[1]])
	exits(t, order[1], 0, takeOver)
	exits(t, order[2], 0, takeOver)
	awaitHealthy(t, first)
	c.verify()
	c.wantVersions(first, "3.7", "3.7")
	exits(t, first, 0, "etcdpivot config get", "maxTxnOps: 256")
	exits(t, first, 0, etcdctl+"--endpoints https://10.0.0.11:2379 endpoint health && openssl x509 -in /etc/etcdpivot/private/host.pem -noout -checkhost etcd.example.com", "does match")
	const asPeer = "curl -sf --cacert /etc/etcd/pki/ca.crt --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key https://10.0.0.12:2380/version"
	exits(t, first, 0, "! "+asPeer)
	exits(t, first, 3, "etcdpivot adopt --out prod --endpoints 10.0.0.11:2379 --cacert prod/admin/pki/ca.crt --ca-key prod/admin/private/ca.key --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key", "already")

	t.Log("A reboot does not bring stock etcd back.")
	order[0].Reboot()
	awaitHealthy(t, first)
	exits(t, order[0], 3, "systemctl is-active etcd")

	t.Log("An ejection needs its first step, consent, and the right binary. It can be cancelled.")
	exits(t, first, 3, handBack, "admin bundle")
	exits(t, first, 2, "etcdpivot eject --assets prod/admin --etcd-version 3.5", "snapshot convert")
	exits(t, first, 3, "etcdpivot eject --assets prod/admin", "you give up", "--yes")
	exits(t, first, 0, "etcdpivot eject --assets prod/admin --yes -o json && "+asPeer, `"changed": true`)
	exits(t, first, 0, "etcdpivot doctor", `cure: run "etcdpivot eject"`)
	exits(t, first, 3, handBack, "is etcd 3.6.5")
	exits(t, first, 0, "etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes")
	c.wantVersions(first, "3.7", "3.6")
	exits(t, first, 0, "etcdpivot eject --assets prod/admin --cancel && test ! -e /etc/etcdpivot/private/eject")
	c.wantVersions(first, "3.7", "3.7")

	readGuide(t, c.site, "eject.md").follow("Begin the ejection", "Hand each node back")
	for _, m := range c.nodes {
		c.wantAsBefore(m, before[m])
		c.wantVersions(m, oldestStock, "3.6")
	}
	if keys := first.Run("sh", "-c", etcdctl+"get --prefix --keys-only /etcdpivot"); strings.TrimSpace(keys) != "" {
		t.Errorf("etcd still has %s", keys)
	}
}

func (c *stockCluster) watch() *memberWatch { return watchMembersAs(c.t, c.nodes, c.client) }

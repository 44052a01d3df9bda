//go:build kubelet && migration

package kubelet

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const stockImage = "localhost/etcd:3.6.5-0"

var kubeadmClient = clientFiles{"/etc/kubernetes/pki/etcd/ca.crt", "/etc/kubernetes/pki/apiserver-etcd-client.crt", "/etc/kubernetes/pki/apiserver-etcd-client.key"}

// newKubeadmCluster is a control plane with stacked etcd, as kubeadm's defaults make it.
func newKubeadmCluster(t *testing.T) *stockCluster {
	c := newStockSite(t, 3, false)
	c.client = kubeadmClient
	first := c.nodes[0]
	loadKubernetesImages(t, c.site, c.nodes...)
	archive := c.site.Image(stockImage, stockEtcd(t, oldestStock), "etcd")
	for _, m := range c.nodes {
		m.Import(archive)
		// kubeadm finds a node's address by its default route. This one leads nowhere.
		m.Run("sh", "-c", "ip route add default via 10.0.0.254")
	}
	key := strings.TrimSpace(first.Run("kubeadm", "certs", "certificate-key"))
	first.Run("sh", "-ec", `kubeadm init --kubernetes-version "$(kubeadm version -o short)" --image-repository localhost \
		--control-plane-endpoint kube-api:6443 --upload-certs --certificate-key `+key)
	join := first.Run("kubeadm", "token", "create", "--print-join-command", "--certificate-key", key)
	for _, m := range c.nodes[1:] {
		m.Run("sh", "-c", join)
	}
	for _, m := range c.nodes {
		m.AwaitReady("kube-apiserver")
	}
	c.begin()
	return c
}

func (c *stockCluster) followUnderLoad(g *guide, section string, order []*machines.Machine) {
	steps := g.section(section)
	c.underLoad(order, func(m *machines.Machine) {
		g.run(steps[slices.IndexFunc(steps, func(s step) bool { return s.machine == m.Name })])
	})
}

// underLoad acts node by node, while every kube-apiserver has clients and one watch follows all writes.
func (c *stockCluster) underLoad(order []*machines.Machine, act func(*machines.Machine)) {
	balancer := newBalancer(c.t, c.nodes)
	watched := balancer.watch(c.t)
	var acked []string
	for _, m := range order {
		// A client stays with the server that it was moved to, so each step gets new ones.
		var loads []*load
		for _, preferred := range c.nodes {
			loads = append(loads, balancer.client(c.t, preferred).startLoad(c.t))
		}
		act(m)
		for _, l := range loads {
			l.stop(c.t)
			acked = append(acked, l.acked...)
		}
	}
	watched.wantAll(c.t, acked)
}

func wantKubeadmEtcd(t *testing.T, m *machines.Machine, kind string) {
	t.Helper()
	config, err := kubectl(m, "get", "configmap", "kubeadm-config", "-o", "jsonpath={.data.ClusterConfiguration}")
	if err != nil || !strings.Contains(config, "etcd:\n  "+kind+":") {
		t.Fatalf("kubeadm-config should have etcd.%s (%v):\n%s", kind, err, config)
	}
}

// upgrade goes to the same version, which takes the whole path: it rebuilds the manifests, and restarts what has changed.
func upgrade(t *testing.T, m *machines.Machine) {
	t.Helper()
	// The nodes have no pod network.
	exits(t, m, 0, `kubeadm upgrade apply "$(kubeadm version -o short)" --yes --ignore-preflight-errors=ControlPlaneNodesReady,CreateJob`, "SUCCESS")
}

func TestSwapOfAKubeadmCluster(t *testing.T) {
	t.Parallel()
	c := newKubeadmCluster(t)
	first := c.nodes[0]
	adopt, eject := readGuide(t, c.site, "adopt.md"), readGuide(t, c.site, "eject.md")
	adopt.hasSections("Read the cluster", "Load the image", "Take over each node", "Check", "Keep using kubeadm", "Without kubeadm")
	eject.hasSections("Begin the ejection", "Hand each node back", "Check")

	adopt.follow("Read the cluster")
	exits(t, first, 3, takeOver, "containerd has no image", "image save")
	exits(t, first, 0, "etcdpivot doctor --assets bundle", "takes over from stock etcd")
	adopt.follow("Load the image")
	c.followUnderLoad(adopt, "Take over each node", c.leaderLast())
	adopt.follow("Check")
	c.verify()
	wantKubeadmEtcd(t, first, "external")

	t.Log("The gateways are replaced.")
	upgrades := readGuide(t, c.site, "upgrade.md")
	for _, m := range c.nodes {
		deliver(t, m, nextBinary(t))
	}
	upgrades.follow("Load the image")
	upgrades.run(upgrades.section("The gateway")[0])
	c.underLoad(c.nodes, func(m *machines.Machine) { exits(t, m, 0, "etcdpivot gateway replace", "has been replaced") })
	wantGateways(t, first, nextVersion)

	t.Log("kubeadm keeps working.")
	first.Run("kubeadm", "certs", "renew", "all")
	upgrade(t, first)
	c.nodes[1].Run("kubeadm", "upgrade", "node")
	adopt.follow("Keep using kubeadm")
	for _, m := range c.nodes {
		writeThrough(t, m, "adopted-"+m.Name)
		exits(t, m, 0, "test ! -e "+manifestDir+"/etcd.yaml && cat "+manifestDir+"/kube-apiserver.yaml", "--etcd-servers=https://"+gatewayAddress)
	}
	if status := awaitHealthy(t, first); !strings.Contains(c.founded, fmt.Sprint("cp-3=", memberOf(status, "cp-3").ID)) {
		t.Errorf("after its reset cp-3 is another member: the cluster was %s, and is %+v", c.founded, status.Members)
	}

	t.Log("The reset has taken cp-3's own manifest and certificates, so it gets new ones.")
	c.nodes[2].Import(c.site.Image("localhost/etcd:3.6.8-0", stockEtcd(t, newestStock), "etcd"))
	eject.follow("Begin the ejection")
	c.followUnderLoad(eject, "Hand each node back", c.nodes)
	eject.follow("Check")
	c.verify()
	wantKubeadmEtcd(t, first, "local")
	upgrade(t, first)
	c.nodes[2].Run("kubeadm", "upgrade", "node")
	c.verify()
	for _, m := range c.nodes {
		c.wantVersions(m, "3.6", "3.6")
		writeThrough(t, m, "ejected-"+m.Name)
		exits(t, m, 0, "! ls -A "+manifestDir+" | grep etcdpivot && ! grep etcdpivot "+manifestDir+"/*")
	}
}

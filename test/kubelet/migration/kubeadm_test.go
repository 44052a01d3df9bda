//go:build heavy

package migration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const stockImage = "localhost/etcd:3.6.5-0"

var kubeadmClient = kubelet.ClientFiles{
	CA:   "/etc/kubernetes/pki/etcd/ca.crt",
	Cert: "/etc/kubernetes/pki/apiserver-etcd-client.crt",
	Key:  "/etc/kubernetes/pki/apiserver-etcd-client.key",
}

// newKubeadmCluster is a control plane with stacked etcd, as kubeadm's defaults make it.
func newKubeadmCluster(t *testing.T) *kubelet.StockCluster {
	c := kubelet.NewStockSite(t, 3, false)
	c.Client = kubeadmClient
	first := c.Nodes[0]
	kubelet.LoadKubernetesImages(t, c.Site, c.Nodes...)
	archive := c.Site.Image(stockImage, kubelet.StockEtcd(t, kubelet.OldestStock), "etcd")
	for _, m := range c.Nodes {
		m.Import(archive)
		// kubeadm finds a node's address by its default route. This one leads nowhere.
		m.Run("sh", "-c", "ip route add default via 10.0.0.254")
	}
	key := strings.TrimSpace(first.Run("kubeadm", "certs", "certificate-key"))
	first.Run("sh", "-ec", `kubeadm init --kubernetes-version "$(kubeadm version -o short)" --image-repository localhost \
		--control-plane-endpoint kube-api:6443 --upload-certs --certificate-key `+key)
	join := first.Run("kubeadm", "token", "create", "--print-join-command", "--certificate-key", key)
	for _, m := range c.Nodes[1:] {
		m.Run("sh", "-c", join)
	}
	for _, m := range c.Nodes {
		m.AwaitReady("kube-apiserver")
	}
	c.Begin()
	return c
}

func wantKubeadmEtcd(t *testing.T, m *machines.Machine, kind string) {
	t.Helper()
	config, err := kubelet.Kubectl(m, "get", "configmap", "kubeadm-config", "-o", "jsonpath={.data.ClusterConfiguration}")
	if err != nil || !strings.Contains(config, "etcd:\n  "+kind+":") {
		t.Fatalf("kubeadm-config should have etcd.%s (%v):\n%s", kind, err, config)
	}
}

// upgrade goes to the same version, which takes the whole path: it rebuilds the manifests, and restarts what has changed.
func upgrade(t *testing.T, m *machines.Machine) {
	t.Helper()
	// The nodes have no pod network.
	kubelet.Exits(t, m, 0, `kubeadm upgrade apply "$(kubeadm version -o short)" --yes --ignore-preflight-errors=ControlPlaneNodesReady,CreateJob`, "SUCCESS")
}

func TestSwapOfAKubeadmCluster(t *testing.T) {
	t.Parallel()
	c := newKubeadmCluster(t)
	first := c.Nodes[0]
	adopt, eject := kubelet.ReadGuide(t, c.Site, "adopt.md"), kubelet.ReadGuide(t, c.Site, "eject.md")
	adopt.HasSections("Read the cluster", "Load the image", "Take over each node", "Check", "Keep using kubeadm", "Without kubeadm")
	eject.HasSections("Begin the ejection", "Hand each node back", "Check")

	adopt.Follow("Read the cluster")
	kubelet.Exits(t, first, 3, kubelet.TakeOver, "containerd has no image", "image save")
	kubelet.Exits(t, first, 0, "etcdpivot doctor --assets bundle", "takes over from stock etcd")
	adopt.Follow("Load the image")
	c.FollowUnderLoad(adopt, "Take over each node", c.LeaderLast())
	adopt.Follow("Check")
	c.Verify()
	wantKubeadmEtcd(t, first, "external")

	t.Log("The gateways are replaced.")
	upgrades := kubelet.ReadGuide(t, c.Site, "upgrade.md")
	for _, m := range c.Nodes {
		kubelet.Deliver(t, m, kubelet.NextBinary(t))
	}
	upgrades.Follow("Load the image")
	upgrades.Run(upgrades.Section("The gateway")[0])
	c.UnderLoad(c.Nodes, func(m *machines.Machine) { kubelet.Exits(t, m, 0, "etcdpivot gateway replace", "has been replaced") })
	kubelet.WantGateways(t, first, kubelet.NextVersion)

	t.Log("kubeadm keeps working.")
	first.Run("kubeadm", "certs", "renew", "all")
	upgrade(t, first)
	c.Nodes[1].Run("kubeadm", "upgrade", "node")
	adopt.Follow("Keep using kubeadm")
	for _, m := range c.Nodes {
		kubelet.WriteThrough(t, m, "adopted-"+m.Name)
		kubelet.Exits(t, m, 0, "test ! -e "+kubelet.ManifestDir+"/etcd.yaml && cat "+kubelet.ManifestDir+"/kube-apiserver.yaml", "--etcd-servers=https://"+kubelet.GatewayAddress)
	}
	if status := kubelet.AwaitHealthy(t, first); !strings.Contains(c.Founded, fmt.Sprint("cp-3=", kubelet.MemberOf(status, "cp-3").ID)) {
		t.Errorf("after its reset cp-3 is another member: the cluster was %s, and is %+v", c.Founded, status.Members)
	}

	t.Log("The reset has taken cp-3's own manifest and certificates, so it gets new ones.")
	c.Nodes[2].Import(c.Site.Image("localhost/etcd:3.6.8-0", kubelet.StockEtcd(t, kubelet.NewestStock), "etcd"))
	eject.Follow("Begin the ejection")
	c.FollowUnderLoad(eject, "Hand each node back", c.Nodes)
	eject.Follow("Check")
	c.Verify()
	wantKubeadmEtcd(t, first, "local")
	upgrade(t, first)
	c.Nodes[2].Run("kubeadm", "upgrade", "node")
	c.Verify()
	for _, m := range c.Nodes {
		c.WantVersions(m, "3.6", "3.6")
		kubelet.WriteThrough(t, m, "ejected-"+m.Name)
		kubelet.Exits(t, m, 0, "! ls -A "+kubelet.ManifestDir+" | grep etcdpivot && ! grep etcdpivot "+kubelet.ManifestDir+"/*")
	}
}

//go:build heavy

package machines

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/version"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

const targetRatio = 0.25

var runs = flag.Int("runs", 5, "how often the join benchmark measures each side")

// BenchmarkJoin grows one member to three, in turn with etcdpivot and with kubeadm's own etcd join:
//
//	go test -tags heavy -run '^$' -bench Join -benchtime 1x -timeout 30m ./test/kubelet/machines -runs 5
//
// On both sides cp-1 runs a control plane from "kubeadm init", and the other two have an idle kubelet,
// the image and their certificates. The time runs from the first manifest written to three serving voters.
func BenchmarkJoin(b *testing.B) {
	var ours, theirs []time.Duration
	for range *runs {
		b.Run("etcdpivot", func(b *testing.B) { ours = append(ours, joinWithEtcdpivot(b)) })
		b.Run("kubeadm", func(b *testing.B) { theirs = append(theirs, joinWithKubeadm(b)) })
	}
	if len(ours) < *runs || len(theirs) < *runs {
		return
	}
	ratio, verdict := kubelet.Median(ours).Seconds()/kubelet.Median(theirs).Seconds(), "met"
	if ratio > targetRatio {
		verdict = "MISSED"
	}
	fmt.Printf("etcdpivot: median %s of %s\nkubeadm:   median %s of %s\nratio %.2f; the target of at most %.2f is %s\n",
		kubelet.Median(ours), ours, kubelet.Median(theirs), theirs, ratio, targetRatio, verdict)
}

func joinWithEtcdpivot(b *testing.B) time.Duration {
	site, nodes := kubelet.NewSite(b, kubelet.NodeHosts...)
	kubelet.LoadKubernetesImages(b, site, nodes[0])
	guide := kubelet.ReadGuide(b, site, "kubeadm.md")
	guide.Follow("Render")
	guide.Run(guide.Section("Install")[0])
	guide.Follow("Start the first node", "Let etcdpivot publish")
	for _, m := range nodes[1:] {
		m.Run("etcdpivot", "image", "save", "--out", "etcdpivot.tar")
		m.Import("etcdpivot.tar")
	}
	return timeJoin(b, nodes, kubelet.APIServerClient, "etcdpivot-gateway.yaml", "etcdpivot", "install", "--assets", "bundle")
}

func joinWithKubeadm(b *testing.B) time.Duration {
	site, nodes := kubelet.NewSite(b, kubelet.NodeHosts...)
	first := nodes[0]
	kubelet.LoadKubernetesImages(b, site, first)
	etcd, err := programs.Stock("etcd")
	if err != nil {
		b.Fatal(err)
	}
	image := site.Image("localhost/etcd:"+version.Version, etcd, "etcd")
	for _, m := range nodes {
		m.Import(image)
	}
	key := strings.TrimSpace(first.Run("kubeadm", "certs", "certificate-key"))
	first.WriteFile("/root/kubeadm.yaml", fmt.Appendf(nil, `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
certificateKey: %q
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
imageRepository: localhost
controlPlaneEndpoint: kube-api:6443
etcd: {local: {imageTag: %s}}
`, first.Address, key, strings.TrimSpace(first.Run("kubeadm", "version", "-o", "short")), version.Version))
	first.Run("kubeadm", "init", "--config", "kubeadm.yaml", "--upload-certs")
	for _, m := range nodes[1:] {
		m.WriteFile("/root/kubeadm.yaml", fmt.Appendf(nil, `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {file: {kubeConfigPath: /root/discovery.conf}}
controlPlane: {certificateKey: %q, localAPIEndpoint: {advertiseAddress: %s}}
`, key, m.Address))
		m.WriteFile("/root/discovery.conf", first.ReadFile(kubelet.AdminConf))
		for _, phase := range []string{"download-certs", "certs", "kubeconfig"} {
			m.Run("kubeadm", "join", "phase", "control-plane-prepare", phase, "--config", "kubeadm.yaml")
		}
	}
	// kubeadm finds etcd through its mirror pod.
	machines.Eventually(b, "the API shows the first member", func() error {
		_, err := kubelet.Kubectl(first, "get", "pod", "etcd-"+first.Name)
		return err
	})
	client := kubelet.ClientFiles{
		CA:   "/etc/kubernetes/pki/etcd/ca.crt",
		Cert: "/etc/kubernetes/pki/apiserver-etcd-client.crt",
		Key:  "/etc/kubernetes/pki/apiserver-etcd-client.key",
	}
	return timeJoin(b, nodes, client, "etcd.yaml", "kubeadm", "join", "phase", "etcd-join", "--config", "kubeadm.yaml")
}

// timeJoin runs the command on the second node and then on the third, as kubeadm requires. The clock
// starts when the second node's manifest is written, and does not wait for the last command to end.
func timeJoin(b *testing.B, nodes []*machines.Machine, client kubelet.ClientFiles, manifest string, command ...string) time.Duration {
	config := client.Read(b, nodes[0])
	for _, m := range nodes[1:] {
		// A kubelet that has run a pod is past its own start.
		m.WriteFile("/etc/kubernetes/manifests/warm.json", []byte(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "warm"},
			"spec": {"hostNetwork": true, "containers": [{"name": "warm", "image": "`+machines.SandboxImage+`"}]}}`))
		m.EnableKubelet()
	}
	for _, m := range nodes[1:] {
		m.AwaitReady("warm")
	}

	nodes[1].Run(command[0], command[1:]...)
	last := kubelet.Start(b, nodes[2], command[0], command[1:]...)
	deadline := time.Now().Add(machines.Patience)
	// The last node comes first: until its port opens, a look costs the machines next to nothing.
	for _, m := range slices.Backward(nodes) {
		for err := servesAmongThreeVoters(m, config); err != nil; err = servesAmongThreeVoters(m, config) {
			if time.Now().After(deadline) {
				b.Fatalf("%s does not serve: %v", m.Name, err)
			}
			time.Sleep(kubelet.LookInterval)
		}
	}
	served := time.Now()
	last.Succeeds(b)

	written, err := strconv.ParseFloat(strings.TrimSpace(nodes[1].Run("stat", "--format", "%.3Y", "/etc/kubernetes/manifests/"+manifest)), 64)
	if err != nil {
		b.Fatal(err)
	}
	took := served.Sub(time.UnixMilli(int64(written * 1000))).Round(10 * time.Millisecond)
	b.ReportMetric(float64(took), "ns/op")
	return took
}

func servesAmongThreeVoters(m *machines.Machine, config *tls.Config) error {
	return kubelet.WithEtcd(m, m.Address.String()+":2379", config, func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.Get(ctx, "health"); err != nil {
			return err
		}
		list, err := client.MemberList(ctx)
		if err == nil && (len(list.Members) != len(kubelet.NodeHosts) || slices.ContainsFunc(list.Members, (*etcdserverpb.Member).GetIsLearner)) {
			err = fmt.Errorf("the members are %v", list.Members)
		}
		return err
	})
}

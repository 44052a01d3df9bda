package kubelet

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

const (
	// NextVersion is the release that docs/operate/upgrade.md moves to.
	NextVersion = "0.2.0"
	NextImage   = "localhost/etcdpivot:" + NextVersion
	ManifestDir = "/etc/kubernetes/manifests"
)

// NextBinary is this code under another version. Its environment can make it fail.
func NextBinary(t testing.TB) string {
	t.Helper()
	binary, err := programs.Etcdpivot("next", "-tags", "faults", "-ldflags", "-s -X github.com/etcdpivot/etcdpivot/pkg/internal/version.Version="+NextVersion)
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// Deliver puts a binary where the guide expects the new one.
func Deliver(t testing.TB, m *machines.Machine, binary string) {
	t.Helper()
	data, err := os.ReadFile(binary)
	if err != nil {
		t.Fatal(err)
	}
	m.WriteFile("/root/new/etcdpivot", data)
	m.Run("chmod", "+x", "/root/new/etcdpivot")
}

// EtcdOff is the setting under which nextBinary claims an etcd that many minor versions away.
func EtcdOff(t testing.TB, minors int) string {
	t.Helper()
	var major, minor int
	if _, err := fmt.Sscanf(etcdversion.Version, "%d.%d", &major, &minor); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("ETCDPIVOT_ETCD_VERSION=%d.%d.0", major, minor+minors)
}

// Fleet is three installed nodes under kubelets, and a kube-apiserver on the first, where commands run too.
type Fleet struct {
	apiServer
	Site  *machines.Site
	Nodes []*machines.Machine
	First *machines.Machine
}

func NewFleet(t testing.TB) *Fleet {
	t.Helper()
	site, nodes := NewSite(t, NodeHosts...)
	return InstallFleet(t, site, nodes)
}

func InstallFleet(t testing.TB, site *machines.Site, nodes []*machines.Machine) *Fleet {
	t.Helper()
	f := &Fleet{Site: site, Nodes: nodes, First: nodes[0]}
	f.First.WriteFile("/root/cluster.yaml", []byte(`apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {node: cp-1}
nodes: [{name: cp-1, address: 10.0.0.11}, {name: cp-2, address: 10.0.0.12}, {name: cp-3, address: 10.0.0.13}]
publish: {enabled: false}
`))
	f.First.Run("etcdpivot", "render", "--config", "cluster.yaml", "--out", "prod")
	for _, m := range nodes {
		m.EnableKubelet()
		f.First.Run("scp", "-r", "prod/hosts/"+m.Name, m.Name+":bundle")
		m.Run("sh", "-ec", "etcdpivot image save --out etcdpivot.tar; ctr -n k8s.io images import etcdpivot.tar; etcdpivot install --assets bundle")
	}
	f.apiServer = NewAPIServer(t, site, f.First)
	AwaitHealthy(t, f.First)
	AwaitCondition(t, f.First, api.ConditionBackedUp, " saved ")
	return f
}

func (f *Fleet) Config(t testing.TB) api.Cluster {
	t.Helper()
	cfg, err := Decode[api.Cluster](f.First.Try("etcdpivot", "config", "get", "-o", "json"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// Apply returns the version that the config had before.
func (f *Fleet) Apply(t testing.TB, image string, timeout time.Duration, more ...func(*api.Cluster)) uint64 {
	t.Helper()
	cfg := f.Config(t)
	cfg.Image, cfg.RolloutTimeout = image, api.Duration(timeout)
	for _, change := range more {
		change(&cfg)
	}
	data, err := cfg.YAML()
	if err != nil {
		t.Fatal(err)
	}
	f.First.WriteFile("/root/cluster.yaml", data)
	f.First.Run("etcdpivot", "apply", "--config", "cluster.yaml")
	return cfg.ResourceVersion
}

// AwaitEnd returns the status once the rollout that followed that version of the config is done or undone.
func (f *Fleet) AwaitEnd(t testing.TB, after uint64) api.Status {
	t.Helper()
	machines.Eventually(t, "the rollout ends", func() error {
		status, err := StatusOn(f.First)
		c := status.Condition(api.ConditionUpToDate)
		if err == nil && (status.ResourceVersion <= after || c.Status != api.True && c.Reason != api.ReasonRolledBack) {
			err = fmt.Errorf("%s; %s", c.Message, status.WaitingFor)
		}
		return err
	})
	return AwaitHealthy(t, f.First)
}

// AwaitOnePod returns the node's pod once it is Ready, and the only one both in the kubelet and among the manifests.
func AwaitOnePod(t testing.TB, m *machines.Machine) (pod machines.Pod) {
	t.Helper()
	machines.Eventually(t, m.Name+" has one node pod", func() error {
		pods, err := m.Pods()
		pods = slices.DeleteFunc(pods, func(p machines.Pod) bool { return p.Name == GatewayPod+"-"+m.Name })
		if err != nil || len(pods) != 1 || !pods[0].Ready() {
			return errors.Join(err, fmt.Errorf("it has %d, or one that is not Ready", len(pods)))
		}
		pod = pods[0]
		want := []string{strings.TrimSuffix(pod.Name, "-"+m.Name) + ".yaml", GatewayPod + ".yaml"}
		if got := strings.Fields(m.Run("ls", "-A", ManifestDir)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("its manifests are %q", got)
		}
		// The kubelet drops a pod from its list before it has ended it, and makes the next one of that name wait.
		if got := strings.Fields(m.Run("ctr", "-n", "k8s.io", "tasks", "list", "--quiet")); len(got) != 2*len(want) {
			return fmt.Errorf("it runs %d containers and sandboxes", len(got))
		}
		return nil
	})
	return pod
}

func AwaitCondition(t testing.TB, m *machines.Machine, condition api.ConditionType, words string) {
	t.Helper()
	machines.Eventually(t, fmt.Sprintf("%s says %q", condition, words), func() error {
		status, err := StatusOn(m)
		if c := status.Condition(condition); err == nil && !strings.Contains(c.Message, words) {
			err = fmt.Errorf("it is %+v", c)
		}
		return err
	})
}

// WantGateways waits until the gateways of all three nodes report that version.
func WantGateways(t testing.TB, m *machines.Machine, version string) {
	t.Helper()
	machines.Eventually(t, "the gateways run "+version, func() error {
		status, err := StatusOn(m)
		if err == nil && (len(status.Gateways) != 3 || slices.ContainsFunc(status.Gateways, func(g api.GatewayStatus) bool { return g.Version != version || g.Outdated })) {
			err = fmt.Errorf("they are %+v", status.Gateways)
		}
		return err
	})
}

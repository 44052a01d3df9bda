// Package kubelet is the harness of the suites in test/kubelet, which follow the guides in docs/ under real kubelets.
// They need root. The Kubernetes programs are looked for in $KUBE_BIN_DIR, then on PATH.
package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

const (
	NodePod    = "etcdpivot"
	GatewayPod = "etcdpivot-gateway"
	AdminConf  = "/etc/kubernetes/admin.conf"
)

// The machines of the guides.
var (
	NodeHosts = []machines.Host{
		{Name: "cp-1", Address: netip.MustParseAddr("10.0.0.11"), Aliases: []string{"kube-api"}},
		{Name: "cp-2", Address: netip.MustParseAddr("10.0.0.12")},
		{Name: "cp-3", Address: netip.MustParseAddr("10.0.0.13")},
	}
	BootstrapHost = machines.Host{Name: api.BootstrapName, Address: netip.MustParseAddr("10.0.0.5")}
	InstallerHost = machines.Host{Name: "installer", Address: netip.MustParseAddr("10.0.0.2")}
)

// NewSite boots machines that have the etcdpivot binary. The three nodes are among them.
func NewSite(t testing.TB, hosts ...machines.Host) (site *machines.Site, nodes []*machines.Machine) {
	t.Helper()
	binary, err := programs.Etcdpivot("plain")
	if err != nil {
		t.Fatal(err)
	}
	return NewSiteWith(t, binary, hosts...)
}

func NewSiteWith(t testing.TB, binary string, hosts ...machines.Host) (site *machines.Site, nodes []*machines.Machine) {
	t.Helper()
	site = machines.New(t, hosts...)
	site.Provide(binary)
	for _, host := range NodeHosts {
		nodes = append(nodes, site.Machine(host.Name))
	}
	return site, nodes
}

func Decode[T any](out string, err error) (value T, _ error) {
	if err == nil {
		err = json.Unmarshal([]byte(out), &value)
	}
	return value, err
}

func StatusOn(m *machines.Machine) (api.Status, error) {
	return Decode[api.Status](m.Try("etcdpivot", "status", "-o", "json"))
}

func MemberOf(status api.Status, name string) api.MemberStatus {
	if i := slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return m.Name == name }); i >= 0 {
		return status.Members[i]
	}
	return api.MemberStatus{}
}

// AwaitHealthy returns the status once the install is complete, and the members are the three nodes, voting and serving.
func AwaitHealthy(t testing.TB, m *machines.Machine) (status api.Status) {
	t.Helper()
	machines.Eventually(t, "the cluster is healthy", func() (err error) {
		if status, err = StatusOn(m); err != nil {
			return err
		}
		if why := status.Unhealthy(); why != "" {
			return errors.New(why)
		}
		for _, host := range NodeHosts {
			member := MemberOf(status, host.Name)
			if !member.Serving || member.Role != api.RoleVoter || member.Address != host.Address || len(status.Members) != len(NodeHosts) {
				return fmt.Errorf("the members are %+v", status.Members)
			}
		}
		return nil
	})
	return status
}

// AwaitPods checks that both pods are Ready, and that only reboots have restarted them.
func AwaitPods(t testing.TB, m *machines.Machine, reboots int) {
	t.Helper()
	for _, name := range []string{NodePod, GatewayPod} {
		if n := m.AwaitReady(name).Restarts(); n != reboots {
			t.Errorf("%s on %s has restarted %d times in %d reboots", name, m.Name, n, reboots)
		}
	}
}

func Kubectl(m *machines.Machine, args ...string) (string, error) {
	return m.Try("kubectl", append([]string{"--kubeconfig", AdminConf, "--namespace", "kube-system"}, args...)...)
}

func Median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

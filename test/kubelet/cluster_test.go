//go:build kubelet

package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

const (
	nodePod    = "etcdpivot"
	gatewayPod = "etcdpivot-gateway"
	adminConf  = "/etc/kubernetes/admin.conf"
)

// The machines of the guides.
var (
	nodeHosts = []machines.Host{
		{Name: "cp-1", Address: netip.MustParseAddr("10.0.0.11"), Aliases: []string{"kube-api"}},
		{Name: "cp-2", Address: netip.MustParseAddr("10.0.0.12")},
		{Name: "cp-3", Address: netip.MustParseAddr("10.0.0.13")},
	}
	bootstrapHost = machines.Host{Name: api.BootstrapName, Address: netip.MustParseAddr("10.0.0.5")}
	installerHost = machines.Host{Name: "installer", Address: netip.MustParseAddr("10.0.0.2")}
)

// newSite boots machines that have the etcdpivot binary. The three nodes are among them.
func newSite(t testing.TB, hosts ...machines.Host) (site *machines.Site, nodes []*machines.Machine) {
	t.Helper()
	binary, err := programs.Etcdpivot("kubelet")
	if err != nil {
		t.Fatal(err)
	}
	return newSiteWith(t, binary, hosts...)
}

func newSiteWith(t testing.TB, binary string, hosts ...machines.Host) (site *machines.Site, nodes []*machines.Machine) {
	t.Helper()
	site = machines.New(t, hosts...)
	site.Provide(binary)
	for _, host := range nodeHosts {
		nodes = append(nodes, site.Machine(host.Name))
	}
	return site, nodes
}

func decode[T any](out string, err error) (value T, _ error) {
	if err == nil {
		err = json.Unmarshal([]byte(out), &value)
	}
	return value, err
}

func statusOn(m *machines.Machine) (api.Status, error) {
	return decode[api.Status](m.Try("etcdpivot", "status", "-o", "json"))
}

func memberOf(status api.Status, name string) api.MemberStatus {
	if i := slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return m.Name == name }); i >= 0 {
		return status.Members[i]
	}
	return api.MemberStatus{}
}

// awaitHealthy returns the status once the install is complete, and the members are the three nodes, voting and serving.
func awaitHealthy(t testing.TB, m *machines.Machine) (status api.Status) {
	t.Helper()
	machines.Eventually(t, "the cluster is healthy", func() (err error) {
		if status, err = statusOn(m); err != nil {
			return err
		}
		if why := status.Unhealthy(); why != "" {
			return errors.New(why)
		}
		for _, host := range nodeHosts {
			member := memberOf(status, host.Name)
			if !member.Serving || member.Role != api.RoleVoter || member.Address != host.Address || len(status.Members) != len(nodeHosts) {
				return fmt.Errorf("the members are %+v", status.Members)
			}
		}
		return nil
	})
	return status
}

// awaitPods checks that both pods are Ready, and that only reboots have restarted them.
func awaitPods(t testing.TB, m *machines.Machine, reboots int) {
	t.Helper()
	for _, name := range []string{nodePod, gatewayPod} {
		if n := m.AwaitReady(name).Restarts(); n != reboots {
			t.Errorf("%s on %s has restarted %d times in %d reboots", name, m.Name, n, reboots)
		}
	}
}

func kubectl(m *machines.Machine, args ...string) (string, error) {
	return m.Try("kubectl", append([]string{"--kubeconfig", adminConf, "--namespace", "kube-system"}, args...)...)
}

// awaitPublished waits for a guarded Service, and for Endpoints that list exactly the three nodes.
func awaitPublished(t testing.TB, m *machines.Machine) {
	t.Helper()
	machines.Eventually(t, "the Endpoints list the nodes", func() error {
		out, err := kubectl(m, "get", "endpoints", "host-etcd", "-o", "jsonpath={.subsets[*].addresses[*].ip}{.metadata.annotations.alpha\\.installer\\.openshift\\.io/etcd-bootstrap}")
		if err == nil && out != "10.0.0.11 10.0.0.12 10.0.0.13" {
			err = fmt.Errorf("they hold %q", out)
		}
		return err
	})
	service, err := decode[corev1.Service](kubectl(m, "get", "service", "host-etcd", "-o", "json"))
	if err != nil || !slices.Contains(service.Finalizers, "etcdpivot.io/guard-endpoints") {
		t.Errorf("the Service has the finalizers %q (%v)", service.Finalizers, err)
	}
}

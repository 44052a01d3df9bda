//go:build heavy

package guides

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// awaitPublished waits for a guarded Service, and for Endpoints that list exactly the three nodes.
func awaitPublished(t testing.TB, m *machines.Machine) {
	t.Helper()
	machines.Eventually(t, "the Endpoints list the nodes", func() error {
		out, err := kubelet.Kubectl(m, "get", "endpoints", "host-etcd", "-o", "jsonpath={.subsets[*].addresses[*].ip}{.metadata.annotations.alpha\\.installer\\.openshift\\.io/etcd-bootstrap}")
		if err == nil && out != "10.0.0.11 10.0.0.12 10.0.0.13" {
			err = fmt.Errorf("they hold %q", out)
		}
		return err
	})
	service, err := kubelet.Decode[corev1.Service](kubelet.Kubectl(m, "get", "service", "host-etcd", "-o", "json"))
	if err != nil || !slices.Contains(service.Finalizers, "etcdpivot.io/guard-endpoints") {
		t.Errorf("the Service has the finalizers %q (%v)", service.Finalizers, err)
	}
}

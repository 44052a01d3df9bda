//go:build heavy

package rollouts

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func newFleet(t testing.TB) *kubelet.Fleet {
	t.Helper()
	site, nodes := kubelet.NewSite(t, kubelet.NodeHosts...)
	return kubelet.InstallFleet(t, site, nodes)
}

// containerOf changes with every restart or replacement of the pod.
func containerOf(p machines.Pod) string { return p.Status.ContainerStatuses[0].ContainerID }

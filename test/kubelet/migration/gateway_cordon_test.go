//go:build heavy

package migration

import (
	"fmt"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// wantCordoned waits until that host has the cordon, or with "" until none has.
func wantCordoned(t testing.TB, m *machines.Machine, host string) {
	t.Helper()
	machines.Eventually(t, fmt.Sprintf("the cordoned host is %q", host), func() error {
		status, err := kubelet.StatusOn(m)
		if c := status.Cordon; err == nil && (c == nil && host != "" || c != nil && c.Host != host) {
			err = fmt.Errorf("the cordon is %+v", c)
		}
		return err
	})
}

func TestGatewayReplaceAndCordonShareOneLock(t *testing.T) {
	t.Parallel()
	const replace = "etcdpivot gateway replace --yes"
	c := kubelet.NewStockUnits(t, kubelet.NewestStock, 3, "")
	first, second, third := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.AddAPIServer(second)
	c.Adopt("")
	for _, m := range c.Nodes {
		kubelet.Exits(t, m, 0, kubelet.TakeOver)
	}
	kubelet.AwaitHealthy(t, first)
	for _, m := range c.Nodes {
		kubelet.Deliver(t, m, kubelet.NextBinary(t))
		m.Run("sh", "-ec", "install new/etcdpivot /usr/local/bin/etcdpivot; systemctl restart etcdpivot")
		kubelet.AwaitHealthy(t, m)
	}

	t.Log("A dry run takes no cordon.")
	kubelet.Exits(t, second, 0, replace+" --dry-run", "would be replaced")
	wantCordoned(t, first, "")

	t.Log("A replacement keeps another node from being cordoned, and a rerun gives its cordon back.")
	for _, point := range []string{"cordon-granted", "gateway-apiserver-stopped", "gateway-replaced"} {
		killAt(t, second, point, replace)
		kubelet.Exits(t, third, 3, "etcdpivot cordon", "cp-2 is cordoned")
	}
	kubelet.Exits(t, second, 0, replace, "has been replaced")
	wantAPIServerOn(t, second, kubelet.GatewayAddress)
	wantCordoned(t, first, "")

	t.Log("A cordon holds up another node's replacement, and outlasts its own node's.")
	kubelet.Exits(t, third, 0, "etcdpivot cordon --timeout 1m")
	kubelet.Exits(t, first, 1, replace+" --timeout 5s", "timed out after 5s: cp-3 is cordoned")
	kubelet.Exits(t, third, 0, replace, "has been replaced", "stays cordoned")
	wantCordoned(t, first, third.Name)
	kubelet.Exits(t, third, 0, "etcdpivot uncordon")
	kubelet.Exits(t, first, 0, replace, "has been replaced")
	wantCordoned(t, first, "")
	kubelet.WantGateways(t, first, kubelet.NextVersion)
}

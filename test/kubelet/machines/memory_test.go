//go:build heavy

package machines

import (
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// The replies that the clients wait for are larger than the pod's limit, which the kernel enforces.
func TestLargeReadsKillNoMemberOfAPodWithAMemoryLimit(t *testing.T) {
	t.Parallel()
	const limit, clients, prefix, values, valueSize = "300Mi", 12, "/large/", 2000, 30 * api.KiB
	f := kubelet.NewFleet(t)
	cfg := f.Config(t)
	f.AwaitEnd(t, f.Apply(t, cfg.Image, time.Duration(cfg.RolloutTimeout), func(c *api.Cluster) { c.Pods.Node.Resources.Limits.Memory = limit }))
	for _, m := range f.Nodes {
		if got := kubelet.AwaitOnePod(t, m).Spec.Containers[0].Resources.Limits.Memory(); got.String() != limit {
			t.Fatalf("%s's pod has a limit of %s", m.Name, got)
		}
	}

	var readers []*clientv3.Client
	for range clients {
		client, err := kubelet.EtcdClient(f.First, kubelet.GatewayAddress, kubelet.APIServerClient.Read(t, f.First))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		readers = append(readers, client)
	}
	for i := range values {
		if _, err := readers[0].Put(t.Context(), fmt.Sprint(prefix, i), strings.Repeat("x", int(valueSize))); err != nil {
			t.Fatal(err)
		}
	}

	members, load := kubelet.WatchMembers(t, f.Nodes), f.StartLoad(t)
	flood := livedin.StartFlood(t.Context(), livedin.AllOf(prefix), readers...)
	time.Sleep(15 * time.Second)
	report := flood.Stop()
	if t.Log(report); report.Err() != nil {
		t.Error(report.Err())
	}
	load.Stop(t)
	kubelet.WantOutages(t, members.Stop(t))
}

package rescue

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

func TestRescueKeepsTheCordon(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	file, h := c.Snapshot(), c.Host("cp-1")
	c.Run("cordon", h.Name, "--timeout", "2m")

	// The host that runs the command is the one that a restore prefers.
	c.Expect(c.On(h.Name, "restore", "--from", file, "--yes"), 0, "cp-2 starts the new cluster")
	status := c.Until("the cordon is ready again", func(s api.Status) bool { return s.Cordon != nil && s.Cordon.Ready })
	e2e.Equal(t, "the cordoned host", status.Cordon.Host, h.Name)
	e2e.Equal(t, "whether it serves", e2e.Member(status, h.Name).Serving, false)
	c.Expect(c.Etcdpivot(c.Ctx, "cordon", "cp-3"), 3, "cp-1 is cordoned until")
	c.Must(h.Kill())
	c.Put("/afterwards")

	c.Must(h.Start())
	c.Run("uncordon", h.Name, "--timeout", "2m")
	c.Healthy()
	c.HoldsSeed(h)
}

func TestRescueSurvivesTheCordonedHostGoingOffAtOnce(t *testing.T) {
	c := e2e.Installed(t)
	file, h := c.Snapshot(), c.Host("cp-1")
	c.Run("cordon", h.Name, "--timeout", "2m")
	c.Run("restore", "--from", file, "--yes")
	c.Must(h.Kill())
	e2e.Equal(t, "whether the cluster takes a write", c.TakesWrite(c.Host("cp-2"), time.Minute), true)
}

func TestRescueFromTheCordonedHostNeedsUncordon(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	file, h := c.Snapshot(), c.Host("cp-1")
	c.Run("cordon", h.Name, "--timeout", "2m")
	c.Destroy(c.Nodes()[1:]...)
	c.Says("no quorum")
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--lost", "cp-2,cp-3", "--yes"), 3, "etcdpivot uncordon cp-1")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file, "--lost", "cp-2,cp-3", "--yes"), 3, "etcdpivot uncordon cp-1")

	// The cure works without a quorum, and outlasts a reboot.
	c.Expect(c.Etcdpivot(c.Ctx, "uncordon", h.Name, "-o", "json"), 0, `"changed": true`)
	c.Must(errors.Join(h.Kill(), h.Start()))
	c.Until("the cordon is gone", func(s api.Status) bool { return s.Cordon == nil })
	c.Run("recover", "--lost", "cp-2,cp-3", "--yes")
	c.HoldsSeed(h)
}

func TestRescueLetsKubernetesWriteEventsAtOnce(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.FoundOnNode})
	c.Healthy()
	file, events := c.Snapshot(), c.Published().Core.Events("default")
	create := func(name string) error {
		event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: corev1.ObjectReference{Namespace: "default"}}
		_, err := events.Create(c.Ctx, event, metav1.CreateOptions{})
		return err
	}
	// A kube-apiserver that starts after the snapshot reuses no lease that the snapshot has.
	c.RestartAPIServer()
	c.Must(create("before"))
	c.Run("restore", "--from", file, "--yes")
	c.Must(create("afterwards"))

	stored, err := c.EtcdOf().Get(c.Ctx, "/registry/events/default/afterwards")
	c.Must(err)
	lease, err := c.EtcdOf().TimeToLive(c.Ctx, clientv3.LeaseID(stored.Kvs[0].Lease))
	c.Must(err)
	e2e.Equal(t, "the seconds that the Event lives", lease.GrantedTTL, 3660)

	// kube-apiserver may reach the members that have joined since, too.
	for i, h := range c.Nodes() {
		_, err := c.EtcdOf(h).Put(c.Ctx, "/registry/events/default/afterwards", string(stored.Kvs[0].Value), clientv3.WithLease(clientv3.LeaseID(i+1)))
		c.Must(err)
	}
}

func TestRescueBringsBackNoOtherLease(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	c.Healthy()
	const event, encrypted = "/registry/events/default/started", "k8s:enc:aescbc:v1:key:sealed"
	h, file, limited := c.Host("cp-1"), c.Snapshot(), c.Issue("app", "--prefix", "/registry/events/")
	client := c.EtcdOf(h)
	grant := func() clientv3.LeaseID {
		lease, err := client.Grant(c.Ctx, 600)
		c.Must(err)
		return lease.ID
	}
	lock, reused, late := grant(), grant(), grant()
	put := func(key, value string, lease clientv3.LeaseID) error {
		_, err := client.Put(c.Ctx, key, value, clientv3.WithLease(lease))
		return err
	}
	notFound := func(what string, err error) {
		t.Helper()
		e2e.Equal(t, what, rpctypes.Error(err), rpctypes.ErrLeaseNotFound)
	}
	notFound("an Event before any restore", put(event, "v", 7))

	c.Run("restore", "--from", file, "--yes")
	notFound("a lock", put("/locks/leader", "v", lock))
	notFound("a lock that is named like an Event", put("/locks/events/default/leader", "v", lock))
	_, err := client.Txn(c.Ctx).Then(clientv3.OpPut(event, "v", clientv3.WithLease(lock)), clientv3.OpPut("/locks/leader", "v", clientv3.WithLease(lock))).Commit()
	notFound("a lock beside an Event", err)
	_, err = pb.NewKVClient(c.GRPCTo(h, limited)).Put(c.Ctx, &pb.PutRequest{Key: []byte(event), Lease: int64(lock)}, grpc.WaitForReady(true))
	e2e.Equal(t, "another's lease with a limited certificate", rpctypes.Error(err), rpctypes.ErrPermissionDenied)
	_, err = client.KeepAliveOnce(c.Ctx, lock)
	notFound("a keep-alive", err)

	c.Must(errors.Join(h.Kill(), h.Start()))
	c.Healthy()
	c.Must(put("/kubernetes.io/events/default/started", encrypted, reused))

	c.Must(h.Kill())
	c.StartWith(h, "ETCDPIVOT_CLOCK_SKEW=2m")
	c.Has(h, event)
	notFound("an Event two minutes later", put(event, "v", late))
}

// rebuild follows "All nodes dead" from the running config, and checks that those hosts then serve the data.
func rebuild(c *e2e.Cluster, founder string, hosts ...*sandbox.Host) {
	c.T.Helper()
	dir, file := c.T.TempDir(), c.Snapshot()
	config, out := filepath.Join(dir, "c.yaml"), filepath.Join(dir, "rebuilt")
	c.Must(os.WriteFile(config, []byte(c.Run("config", "get")), 0o600))
	offline := func(args ...string) sandbox.Result {
		return c.Client().Run(c.Ctx, sandbox.Command{Args: append([]string{e2e.Binary}, args...)})
	}
	c.Destroy(hosts...)
	c.Must(c.Client().Kill())

	c.Expect(offline("render", "--config", config, "--out", out), 0, founder+" founds the cluster")
	c.Expect(offline("render", "--config", config, "--out", out, "-o", "json"), 0, fmt.Sprintf(`"founder": %q`, founder), `"changed": false`)
	c.Expect(offline("config", "validate", "--config", config), 0)
	for _, h := range hosts {
		c.Must(errors.Join(os.RemoveAll(h.Assets()), os.Rename(filepath.Join(out, "hosts", h.Name), h.Assets())))
	}
	c.Expect(c.On(founder, "restore", "--from", file, "--data-dir", c.Host(founder).DataDir()), 0, "will found the cluster from it")
	for _, h := range hosts {
		c.Must(h.Start())
	}
	c.Expect(c.On(founder, "wait", "--for", "condition=NodesServing", "--timeout", "2m"), 0)
	last := hosts[len(hosts)-1]
	pki := filepath.Join(last.Assets(), "pki")
	c.Expect(last.Run(c.Ctx, sandbox.Command{Args: []string{
		e2e.Etcdctl, "get", "/seed/", "--prefix", "--count-only", "-w", "fields", "--endpoints", api.URL(last.Address(), 2379),
		"--cacert", pki + "/ca.crt", "--cert", pki + "/apiserver-client.crt", "--key", pki + "/apiserver-client.key",
	}}), 0, fmt.Sprint(`"Count" : `, e2e.Seeded))
}

func TestRescueRendersAfterTheFounderLeftForATokensMachine(t *testing.T) {
	c := e2e.Installed(t, e2e.WithReplicas)
	c.Seed()
	token, _ := c.Token()
	joined := c.Machine(1)
	c.Expect(c.Join(joined, token), 0)
	c.Must(joined.Start())
	c.Run("leave", "cp-1")
	c.Healthy()
	c.Destroy(c.Host("cp-1"))
	rebuild(c, "cp-2", c.Host("cp-2"), c.Host("cp-3"), joined)
}

// An adopted cluster's config has no founder either.
func TestRescueRendersAConfigWithoutABootstrapHost(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageHandOver})
	c.Seed()
	c.Must(c.Resume(c.Ctx))
	c.Exits(api.BootstrapName, 0)
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Removal: api.RemovalManual} }), 0)
	c.Healthy()
	rebuild(c, "cp-1", c.Nodes()...)
}

func TestRescueThreeTimesOnASmallDisk(t *testing.T) {
	etcd, err := programs.Stock("etcd")
	if err != nil {
		t.Fatal(err)
	}
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	h := c.Host("cp-1")
	c.Shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=400m,mode=700 none "$0"`)
	c.Must(c.Resume(c.Ctx))
	c.Healthy()
	c.Seed()
	file := c.Snapshot()
	// An earlier release set this copy aside whole. The first restore needs its room before the agent has looked at it.
	c.Must(h.Kill())
	c.Shell(h, `mkdir "$0/whole" "$0/set-aside"; cp -a --sparse=never "$0/member" "$0/whole"`)
	c.Must(h.Start())
	c.Healthy()
	c.Put("/later")
	c.Shell(h, `mv "$0/whole" "$0/set-aside/20260102T030405.000Z"`)
	for range 3 {
		c.Run("restore", "--from", file, "--yes")
		c.Healthy()
	}

	// The size falls until the last copy has been trimmed.
	var copies []string
	c.Shell(h, `mount -o remount,size=200m "$0"`)
	c.Eventually(func() error {
		status := e2e.Printed[api.Status](c, c.Etcdpivot(c.Ctx, "status", "-o", "json"))
		size := api.Size(status.Hosts[0].SetAsideBytes)
		copies = status.Hosts[0].SetAside
		text, refused := c.Run("status"), c.Etcdpivot(c.Ctx, "restore", "--from", file, "--yes")
		c.Expect(refused, 3, copies...)
		if len(copies) != 4 || size > api.MiB || !e2e.ContainsAll(text, "Set aside: cp-1: "+size.String()) || !e2e.ContainsAll(refused.Stderr, "takes "+size.String()) {
			return fmt.Errorf("the copies %q take %s, and the commands say:\n%s%s", copies, size, text, refused.Stderr)
		}
		t.Logf("the copies take %s", size)
		return nil
	})
	c.Expect(c.On(h.Name, "doctor"), 1, copies...)
	c.Shell(h, fmt.Sprintf("until test -e %q; do sleep 0.1; done", filepath.Join(copies[1], "trimmed.txt")))

	first := filepath.Join(t.TempDir(), "first")
	c.Shell(h, fmt.Sprintf("cp -a %q %q", copies[1], first))
	c.WhileServing(e2e.StockRelease{Minor: "3.7", Etcd: etcd}, first, func(client *clientv3.Client) {
		later, err := client.Get(c.Ctx, "/later")
		c.Must(err)
		e2e.Equal(t, "keys that only the first restore set aside", later.Count, 1)
	})
}

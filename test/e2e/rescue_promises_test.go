package e2e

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
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

func TestRescueKeepsTheCordon(t *testing.T) {
	c := installed(t)
	c.seed()
	file, h := c.snapshot(), c.Host("cp-1")
	c.run("cordon", h.Name, "--timeout", "2m")

	// The host that runs the command is the one that a restore prefers.
	c.expect(c.on(h.Name, "restore", "--from", file, "--yes"), 0, "cp-2 starts the new cluster")
	status := c.until("the cordon is ready again", func(s api.Status) bool { return s.Cordon != nil && s.Cordon.Ready })
	equal(t, "the cordoned host", status.Cordon.Host, h.Name)
	equal(t, "whether it serves", member(status, h.Name).Serving, false)
	c.expect(c.Etcdpivot(c.ctx, "cordon", "cp-3"), 3, "cp-1 is cordoned until")
	c.must(h.Kill())
	c.put("/afterwards")

	c.must(h.Start())
	c.run("uncordon", h.Name, "--timeout", "2m")
	c.healthy()
	c.holdsSeed(h)
}

func TestRescueSurvivesTheCordonedHostGoingOffAtOnce(t *testing.T) {
	c := installed(t)
	file, h := c.snapshot(), c.Host("cp-1")
	c.run("cordon", h.Name, "--timeout", "2m")
	c.run("restore", "--from", file, "--yes")
	c.must(h.Kill())
	equal(t, "whether the cluster takes a write", c.takesWrite(c.Host("cp-2"), time.Minute), true)
}

func TestRescueFromTheCordonedHostNeedsUncordon(t *testing.T) {
	c := installed(t)
	c.seed()
	file, h := c.snapshot(), c.Host("cp-1")
	c.run("cordon", h.Name, "--timeout", "2m")
	c.destroy(c.Nodes()[1:]...)
	c.says("no quorum")
	c.expect(c.Etcdpivot(c.ctx, "recover", "--lost", "cp-2,cp-3", "--yes"), 3, "etcdpivot uncordon cp-1")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file, "--lost", "cp-2,cp-3", "--yes"), 3, "etcdpivot uncordon cp-1")

	// The cure works without a quorum, and outlasts a reboot.
	c.expect(c.Etcdpivot(c.ctx, "uncordon", h.Name, "-o", "json"), 0, `"changed": true`)
	c.must(errors.Join(h.Kill(), h.Start()))
	c.until("the cordon is gone", func(s api.Status) bool { return s.Cordon == nil })
	c.run("recover", "--lost", "cp-2,cp-3", "--yes")
	c.holdsSeed(h)
}

func TestRescueLetsKubernetesWriteEventsAtOnce(t *testing.T) {
	c := start(t, sandbox.Options{Configure: foundOnNode})
	c.healthy()
	file, events := c.snapshot(), c.published().core.Events("default")
	create := func(name string) error {
		event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: corev1.ObjectReference{Namespace: "default"}}
		_, err := events.Create(c.ctx, event, metav1.CreateOptions{})
		return err
	}
	// A kube-apiserver that starts after the snapshot reuses no lease that the snapshot has.
	c.restartAPIServer()
	c.must(create("before"))
	c.run("restore", "--from", file, "--yes")
	c.must(create("afterwards"))

	stored, err := c.etcd().Get(c.ctx, "/registry/events/default/afterwards")
	c.must(err)
	lease, err := c.etcd().TimeToLive(c.ctx, clientv3.LeaseID(stored.Kvs[0].Lease))
	c.must(err)
	equal(t, "the seconds that the Event lives", lease.GrantedTTL, 3660)

	// kube-apiserver may reach the members that have joined since, too.
	for i, h := range c.Nodes() {
		_, err := c.etcd(h).Put(c.ctx, "/registry/events/default/afterwards", string(stored.Kvs[0].Value), clientv3.WithLease(clientv3.LeaseID(i+1)))
		c.must(err)
	}
}

func TestRescueBringsBackNoOtherLease(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	c.healthy()
	const event, encrypted = "/registry/events/default/started", "k8s:enc:aescbc:v1:key:sealed"
	h, file, limited := c.Host("cp-1"), c.snapshot(), c.issue("app", "--prefix", "/registry/events/")
	client := c.etcd(h)
	grant := func() clientv3.LeaseID {
		lease, err := client.Grant(c.ctx, 600)
		c.must(err)
		return lease.ID
	}
	lock, reused, late := grant(), grant(), grant()
	put := func(key, value string, lease clientv3.LeaseID) error {
		_, err := client.Put(c.ctx, key, value, clientv3.WithLease(lease))
		return err
	}
	notFound := func(what string, err error) {
		t.Helper()
		equal(t, what, rpctypes.Error(err), rpctypes.ErrLeaseNotFound)
	}
	notFound("an Event before any restore", put(event, "v", 7))

	c.run("restore", "--from", file, "--yes")
	notFound("a lock", put("/locks/leader", "v", lock))
	notFound("a lock that is named like an Event", put("/locks/events/default/leader", "v", lock))
	_, err := client.Txn(c.ctx).Then(clientv3.OpPut(event, "v", clientv3.WithLease(lock)), clientv3.OpPut("/locks/leader", "v", clientv3.WithLease(lock))).Commit()
	notFound("a lock beside an Event", err)
	_, err = pb.NewKVClient(c.grpcTo(h, limited)).Put(c.ctx, &pb.PutRequest{Key: []byte(event), Lease: int64(lock)}, grpc.WaitForReady(true))
	equal(t, "another's lease with a limited certificate", rpctypes.Error(err), rpctypes.ErrPermissionDenied)
	_, err = client.KeepAliveOnce(c.ctx, lock)
	notFound("a keep-alive", err)

	c.must(errors.Join(h.Kill(), h.Start()))
	c.healthy()
	c.must(put("/kubernetes.io/events/default/started", encrypted, reused))

	c.must(h.Kill())
	c.startWith(h, "ETCDPIVOT_CLOCK_SKEW=2m")
	c.has(h, event)
	notFound("an Event two minutes later", put(event, "v", late))
}

// rebuild follows "All nodes dead" from the running config, and checks that those hosts then serve the data.
func (c *cluster) rebuild(founder string, hosts ...*sandbox.Host) {
	c.t.Helper()
	dir, file := c.t.TempDir(), c.snapshot()
	config, out := filepath.Join(dir, "c.yaml"), filepath.Join(dir, "rebuilt")
	c.must(os.WriteFile(config, []byte(c.run("config", "get")), 0o600))
	offline := func(args ...string) sandbox.Result {
		return c.Client().Run(c.ctx, sandbox.Command{Args: append([]string{binary}, args...)})
	}
	c.destroy(hosts...)
	c.must(c.Client().Kill())

	c.expect(offline("render", "--config", config, "--out", out), 0, founder+" founds the cluster")
	c.expect(offline("render", "--config", config, "--out", out, "-o", "json"), 0, fmt.Sprintf(`"founder": %q`, founder), `"changed": false`)
	c.expect(offline("config", "validate", "--config", config), 0)
	for _, h := range hosts {
		c.must(errors.Join(os.RemoveAll(h.Assets()), os.Rename(filepath.Join(out, "hosts", h.Name), h.Assets())))
	}
	c.expect(c.on(founder, "restore", "--from", file, "--data-dir", c.Host(founder).DataDir()), 0, "will found the cluster from it")
	for _, h := range hosts {
		c.must(h.Start())
	}
	c.expect(c.on(founder, "wait", "--for", "condition=NodesServing", "--timeout", "2m"), 0)
	last := hosts[len(hosts)-1]
	pki := filepath.Join(last.Assets(), "pki")
	c.expect(last.Run(c.ctx, sandbox.Command{Args: []string{
		etcdctl, "get", "/seed/", "--prefix", "--count-only", "-w", "fields", "--endpoints", api.URL(last.Address(), 2379),
		"--cacert", pki + "/ca.crt", "--cert", pki + "/apiserver-client.crt", "--key", pki + "/apiserver-client.key",
	}}), 0, fmt.Sprint(`"Count" : `, seeded))
}

func TestRescueRendersAfterTheFounderLeftForATokensMachine(t *testing.T) {
	c := installed(t, withReplicas)
	c.seed()
	token, _ := c.token()
	joined := c.machine(1)
	c.expect(c.join(joined, token), 0)
	c.must(joined.Start())
	c.run("leave", "cp-1")
	c.healthy()
	c.destroy(c.Host("cp-1"))
	c.rebuild("cp-2", c.Host("cp-2"), c.Host("cp-3"), joined)
}

// An adopted cluster's config has no founder either.
func TestRescueRendersAConfigWithoutABootstrapHost(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageHandOver})
	c.seed()
	c.must(c.Resume(c.ctx))
	c.exits(api.BootstrapName, 0)
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Removal: api.RemovalManual} }), 0)
	c.healthy()
	c.rebuild("cp-1", c.Nodes()...)
}

func TestRescueThreeTimesOnASmallDisk(t *testing.T) {
	etcd, err := programs.Stock("etcd")
	if err != nil {
		t.Fatal(err)
	}
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, withoutSchedule)})
	h := c.Host("cp-1")
	c.shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=400m,mode=700 none "$0"`)
	c.must(c.Resume(c.ctx))
	c.healthy()
	c.seed()
	file := c.snapshot()
	// An earlier release set this copy aside whole. The first restore needs its room before the agent has looked at it.
	c.must(h.Kill())
	c.shell(h, `mkdir "$0/whole" "$0/set-aside"; cp -a --sparse=never "$0/member" "$0/whole"`)
	c.must(h.Start())
	c.healthy()
	c.put("/later")
	c.shell(h, `mv "$0/whole" "$0/set-aside/20260102T030405.000Z"`)
	for range 3 {
		c.run("restore", "--from", file, "--yes")
		c.healthy()
	}

	// The size falls until the last copy has been trimmed.
	var copies []string
	c.shell(h, `mount -o remount,size=200m "$0"`)
	c.eventually(func() error {
		status := printed[api.Status](c, c.Etcdpivot(c.ctx, "status", "-o", "json"))
		size := api.Size(status.Hosts[0].SetAsideBytes)
		copies = status.Hosts[0].SetAside
		text, refused := c.run("status"), c.Etcdpivot(c.ctx, "restore", "--from", file, "--yes")
		c.expect(refused, 3, copies...)
		if len(copies) != 4 || size > api.MiB || !containsAll(text, "Set aside: cp-1: "+size.String()) || !containsAll(refused.Stderr, "takes "+size.String()) {
			return fmt.Errorf("the copies %q take %s, and the commands say:\n%s%s", copies, size, text, refused.Stderr)
		}
		t.Logf("the copies take %s", size)
		return nil
	})
	c.expect(c.on(h.Name, "doctor"), 1, copies...)
	c.shell(h, fmt.Sprintf("until test -e %q; do sleep 0.1; done", filepath.Join(copies[1], "trimmed.txt")))

	first := filepath.Join(t.TempDir(), "first")
	c.shell(h, fmt.Sprintf("cp -a %q %q", copies[1], first))
	c.whileServing(stockRelease{minor: "3.7", etcd: etcd}, first, func(client *clientv3.Client) {
		later, err := client.Get(c.ctx, "/later")
		c.must(err)
		equal(t, "keys that only the first restore set aside", later.Count, 1)
	})
}

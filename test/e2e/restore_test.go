package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// snapshot is made by stock etcdctl.
func (c *cluster) snapshot() string {
	c.t.Helper()
	file := filepath.Join(c.t.TempDir(), "snapshot.db")
	c.must(c.Client().Run(c.ctx, sandbox.Command{Args: []string{etcdctl, "snapshot", "save", file}, Env: c.Client().Env()}).Err())
	return file
}

func (c *cluster) put(key string) (revision int64) {
	c.t.Helper()
	resp, err := c.etcd().Put(c.ctx, key, "written")
	c.must(err)
	return resp.Header.Revision
}

func (c *cluster) has(h *sandbox.Host, key string) bool {
	c.t.Helper()
	resp, err := c.etcd(h).Get(c.ctx, key)
	c.must(err)
	return len(resp.Kvs) > 0
}

func (c *cluster) destroy(hosts ...*sandbox.Host) {
	c.t.Helper()
	for _, h := range hosts {
		c.must(errors.Join(h.Kill(), os.RemoveAll(h.DataDir()), os.RemoveAll(filepath.Join(h.Assets(), "state"))))
	}
}

func TestRestoreUnderARunningInformer(t *testing.T) {
	c := start(t, sandbox.Options{HoldAt: api.StageScaleUp})
	p := c.published()
	configMaps := p.core.ConfigMaps("default")
	create := func(name, value string) {
		_, err := configMaps.Create(c.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"v": value}}, metav1.CreateOptions{})
		c.must(err)
	}
	create("kept", "old")
	create("deleted", "old")
	create("changed", "old")
	// The Endpoints in this snapshot list the bootstrap member.
	p.match(c.reach(api.StageScaleUp))
	file := c.snapshot()
	c.must(c.Resume(c.ctx))
	before := c.healthy()

	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(p.core.RESTClient(), "configmaps", "default", fields.Everything()),
		ObjectType:    &corev1.ConfigMap{}, Handler: cache.ResourceEventHandlerFuncs{},
	})
	go informer.RunWithContext(c.ctx)
	informed := func(want ...string) {
		t.Helper()
		c.eventually(func() error {
			var got []string
			for _, obj := range store.List() {
				got = append(got, obj.(*corev1.ConfigMap).Name+"="+obj.(*corev1.ConfigMap).Data["v"])
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				return fmt.Errorf("the informer holds %v, not %v", got, want)
			}
			return nil
		})
	}
	c.must(errors.Join(configMaps.Delete(c.ctx, "deleted", metav1.DeleteOptions{}), configMaps.Delete(c.ctx, "changed", metav1.DeleteOptions{})))
	create("changed", "new")
	create("added", "new")
	informed("added=new", "changed=new", "kept=old")
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }), 0)
	seen := c.put("/later")
	apiServer, err := c.Process(sandbox.APIServer)
	c.must(err)

	c.expect(c.on("cp-2", "restore", "--from", file, "--yes"), 0, "will be lost", "cp-2 starts the new cluster", "serves again")
	informed("changed=old", "deleted=old", "kept=old")
	after := c.healthy()
	p.match(after)
	create("afterwards", "new")
	informed("afterwards=new", "changed=old", "deleted=old", "kept=old")

	if after.ClusterID == before.ClusterID || c.put("/afterwards") <= seen || !strings.Contains(c.run("config", "get"), "keep: 7") {
		t.Errorf("the cluster's ID, revision or config is wrong: %+v", after)
	}
	if resp := <-c.etcd().Watch(c.ctx, "/later", clientv3.WithRev(seen+1)); resp.CompactRevision <= seen {
		t.Errorf("a watch from before the restore got %+v", resp)
	}
	now, err := c.Process(sandbox.APIServer)
	c.must(err)
	equal(t, "kube-apiserver's process", now.PID, apiServer.PID)
	for _, h := range c.Nodes() {
		c.hasSetAside(h, "replaced by "+after.ClusterID.String())
	}
}

func TestRefusedRestoreChangesNothing(t *testing.T) {
	c := installed(t)
	c.seed()
	file, before := c.snapshot(), c.healthy()
	c.put("/later")
	data, err := os.ReadFile(file)
	c.must(err)
	data[len(data)/2] ^= 1
	c.must(os.WriteFile(file+".bad", data, 0o600))

	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file+".bad", "--yes"), 1, "nothing was changed")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file, "--dry-run"), 0, "will be lost", "dry run")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file), 3, "type the cluster's name", "--yes")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file, "--yes", "--lost", "cp-9"), 2, "no host of this cluster")
	c.expect(c.Etcdpivot(c.ctx, "recover", "--yes", "--lost", "cp-3"), 3, "has a quorum")
	c.must(errors.Join(c.Host("cp-2").Kill(), c.Host("cp-3").Kill()))
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file, "--yes"), 3, "could go on as a second cluster", "--lost cp-2,cp-3")
	c.expect(c.Etcdpivot(c.ctx, "recover", "--yes", "--lost", "cp-3"), 3, "cp-2 cannot be reached, and may hold newer writes")

	c.must(errors.Join(c.Host("cp-2").Start(), c.Host("cp-3").Start()))
	equal(t, "cluster", c.healthy().ClusterID, before.ClusterID)
	equal(t, "the write after the snapshot", c.has(c.leader(), "/later"), true)
}

func TestHostThatMissedARestoreRejoins(t *testing.T) {
	t.Parallel()
	for name, miss := range map[string][2]func(*sandbox.Host) error{
		"switched off": {(*sandbox.Host).Kill, func(h *sandbox.Host) error { return h.Start() }},
		"partitioned":  {(*sandbox.Host).Partition, (*sandbox.Host).Heal},
	} {
		t.Run(name, func(t *testing.T) {
			c := installed(t)
			c.seed()
			file, missed := c.snapshot(), c.leader()
			c.put("/later")
			c.must(miss[0](missed))
			c.run("restore", "--from", file, "--yes")
			c.put("/afterwards")
			c.must(miss[1](missed))
			c.healthy()
			c.holdsSeed(missed)
			equal(t, "old and new writes on the host that was missed", []bool{c.has(missed, "/later"), c.has(missed, "/afterwards")}, []bool{false, true})
		})
	}
}

func TestRestoreOverDamagedDataAndAnAlarm(t *testing.T) {
	wal := t.TempDir()
	c := installed(t, func(cfg *api.Cluster) { cfg.Nodes[0].Storage.WALDir = wal })
	c.seed()
	c.raiseCorrupt(member(c.healthy(), "cp-2").ID)
	c.says("the data of cp-2 differs", `"Corrupt data" in docs/operations.md`)
	c.expect(c.Etcdpivot(c.ctx, "defrag"), 3, "differs")
	file := c.snapshot()
	equal(t, "alarms", len(c.says("differs").Alarms), 1)
	for _, h := range c.Nodes() {
		c.must(h.Kill())
		damage(t, h, "snap/db", 0)
		c.must(h.Start())
	}
	c.says("cp-1 is blocked", "cp-2 is blocked", "cp-3 is blocked", "no member is running")
	c.expect(c.Etcdpivot(c.ctx, "recover", "--yes"), 3, "no host that is left has sound data")

	c.run("restore", "--from", file, "--yes")
	equal(t, "alarms", c.healthy().Alarms, nil)
	c.put("/afterwards")
	c.holdsSeed(c.Nodes()...)
}

func TestRestoreResumesAfterEveryKill(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	k := c.crashing()
	k.keep(c.Nodes()...)
	c.must(c.Client().Start())
	before := c.healthy()
	c.seed()
	file := c.snapshot()
	c.put("/later")
	restore := sandbox.Command{Args: []string{binary, "restore", "--from", file, "--yes", "--assets", c.Admin()}, Env: []string{"ETCDPIVOT_CRASH_DIR=" + k.dir, "TMPDIR=" + t.TempDir()}}

	k.arm("staged")
	c.expect(c.Client().Run(c.ctx, restore), killed)
	equal(t, "cluster", c.healthy().ClusterID, before.ClusterID)

	// Only the seed's host has been told when the command dies.
	k.arm("committed", "fenced", "planting", "planted", "started")
	c.expect(c.Client().Run(c.ctx, restore), killed)
	c.until("the new cluster serves", func(s api.Status) bool { return s.ClusterID != before.ClusterID && s.Unhealthy() == "" })
	equal(t, "points that were never reached", k.left(), nil)
	c.holdsSeed(c.Nodes()...)
	equal(t, "the write after the snapshot", c.has(c.leader(), "/later"), false)
}

func TestRecoverKeepsTheSurvivorsWholeLog(t *testing.T) {
	c := installed(t)
	c.seed()
	survivor := c.leader()
	others := slices.DeleteFunc(c.Nodes(), func(h *sandbox.Host) bool { return h.Name == survivor.Name })
	client := c.etcd(survivor)
	_, err := client.Put(c.ctx, "/acknowledged", "written")
	c.must(err)
	// The leader logs this write and never learns its fate, as a follower may not of one that was acknowledged.
	c.must(errors.Join(others[0].Freeze(), others[1].Freeze()))
	if _, err := client.Put(c.ctx, "/tail", "written"); err == nil {
		t.Fatal("a write was acknowledged without a quorum")
	}
	c.destroy(others...)
	c.says("no quorum")

	lost := others[0].Name + "," + others[1].Name
	dry := c.run("recover", "--lost", lost, "--dry-run")
	var term, index, committed int
	_, row, _ := strings.Cut(dry, survivor.Name)
	if _, err := fmt.Sscan(row, &term, &index, &committed); err != nil || index <= committed {
		t.Fatalf("the survivor should have an uncommitted tail:\n%s", dry)
	}
	c.expect(c.on(survivor.Name, "recover", "--lost", lost, "--yes"), 0, "serves again")
	c.put("/afterwards")
	c.must(errors.Join(others[0].Start(), others[1].Start()))
	c.healthy()
	c.holdsSeed(c.Nodes()...)
	for _, key := range []string{"/acknowledged", "/tail", "/afterwards"} {
		equal(t, key, c.has(others[0], key), true)
	}
}

func TestRecoverPicksTheMostAdvancedOfTwo(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 5, Configure: foundOnNode})
	c.healthy()
	n := c.Nodes()
	c.stop(n[0])
	c.seed()
	c.holdsSeed(n[4])
	c.destroy(n[1:4]...)
	c.must(n[0].Partition())
	c.must(n[0].Start())
	c.answers(n[0], "/readyz", http.StatusServiceUnavailable, "has no quorum")
	c.until("cp-5 has no leader", func(s api.Status) bool { return !s.Is(api.ConditionAvailable) })
	c.must(errors.Join(n[4].Kill(), n[4].Start(), n[0].Heal()))
	c.eventually(func() error { return c.Etcdpivot(c.ctx, "recover", "--lost", "cp-2,cp-3,cp-4", "--dry-run").Err() })
	c.expect(c.Etcdpivot(c.ctx, "recover", "--lost", "cp-2,cp-3,cp-4", "--yes"), 0, "cp-5 starts the new cluster")
	c.holdsSeed(n[4])
}

func TestRecoverAfterTheOnlyVoterIsLost(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
	c.seed()
	c.must(c.Host("cp-1").Start())
	c.says("promoting cp-1 alone would make two voters")
	c.must(c.Bootstrap().Kill())
	c.says("no quorum", "etcd-bootstrap does not answer", "bring back 1 with its data", "Lost quorum")

	c.run("recover", "--lost", api.BootstrapName, "--yes")
	c.must(c.Resume(c.ctx))
	c.healthy()
	c.hasOnlyItsNodes()
	c.holdsSeed(c.Nodes()...)
}

func TestScheduledBackupsRotateAndReportFailure(t *testing.T) {
	c := installed(t, func(cfg *api.Cluster) { cfg.Backup.Schedule, cfg.Backup.Keep = "@every 1s", 2 })
	store, leader, takers := c.Config().Backup.Store, c.leader(), map[string]bool{}
	locations := map[string]bool{}
	c.until("four snapshots have been taken", func(s api.Status) bool {
		if s.LastBackup != nil {
			takers[s.LastBackup.Host], locations[s.LastBackup.Location] = true, true
		}
		return len(locations) >= 4 && len(takers) == 2
	})
	equal(t, "the leader took one", takers[leader.Name], false)

	// The store becomes a place that nobody can write to.
	c.shell(leader, fmt.Sprintf(`mount --bind %[1]q %[1]q; until mount -o remount,bind,ro %[1]q; do :; done`, store))
	status := c.until("backups fail", func(s api.Status) bool { return s.Condition(api.ConditionBackedUp).Reason == "Failing" })
	equal(t, "the alert's metric", c.metric(leader, `etcdpivot_condition{status="False",type="BackedUp"}`), 1)
	c.expect(c.Etcdpivot(c.ctx, "doctor"), 1, "cannot take a snapshot")
	c.run("snapshot", "verify", status.LastBackup.Location)
	if kept, _ := filepath.Glob(filepath.Join(store, "*.db")); len(kept) != 2 || c.metric(leader, "etcdpivot_backup_age_seconds") <= 0 {
		t.Errorf("the store holds %v", kept)
	}
}

func TestTwoRecoveriesThatNeverMetEndAsOneCluster(t *testing.T) {
	c := installed(t)
	c.seed()
	c.holdsSeed(c.Nodes()...)
	first, second, third := c.Host("cp-1"), c.Host("cp-2"), c.Host("cp-3")
	c.must(errors.Join(second.Kill(), third.Kill()))
	c.says("no quorum")
	c.run("recover", "--lost", "cp-2,cp-3", "--yes")
	c.must(errors.Join(first.Kill(), second.Start()))
	c.says("no quorum", "cp-1 does not answer")
	c.run("recover", "--lost", "cp-1,cp-3", "--yes")
	later := c.reach(api.StageComplete).ClusterID

	c.must(first.Start())
	c.says("promoting cp-1 alone")
	c.must(third.Start())
	equal(t, "cluster", c.healthy().ClusterID, later)
	c.holdsSeed(c.Nodes()...)
}

func TestSeedThatIsNotFoundFoundsNothing(t *testing.T) {
	old := installed(t)
	old.seed()
	c := startAnother(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	h, file := c.Host("cp-1"), old.snapshot()
	c.expect(c.on(h.Name, "restore", "--from", file, "--data-dir", c.Path("elsewhere")), 0, "will found the cluster from it")
	c.must(c.Resume(c.ctx))
	c.says("is to be founded from "+file, "run restore again")
	c.expect(c.on(h.Name, "restore", "--from", file, "--data-dir", h.DataDir()), 0)
	c.healthy()
	c.holdsSeed(h)
}

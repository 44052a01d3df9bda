package e2e

import (
	"errors"
	"fmt"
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
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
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
	file := c.snapshot()
	// An alarm that no majority can lift stands.
	id := member(c.healthy(), "cp-2").ID
	c.stop(c.Host("cp-3"))
	c.rot(c.Host("cp-2"))
	c.raiseCorrupt(id)
	c.says("etcd refuses writes", "no majority says whose is right", `"Corrupt data" in docs/operate/recovery.md`)
	c.expect(c.Etcdpivot(c.ctx, "defrag"), 3)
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
	k.arm("committed", "fenced", "planting", "adopted", "planted", "started")
	c.expect(c.Client().Run(c.ctx, restore), killed)
	c.until("the new cluster serves", func(s api.Status) bool { return s.ClusterID != before.ClusterID && s.Unhealthy() == "" })
	equal(t, "points that were never reached", k.left(), nil)
	c.holdsSeed(c.Nodes()...)
	equal(t, "the write after the snapshot", c.has(c.leader(), "/later"), false)
}

func TestScheduledBackupsRotateAndReportFailure(t *testing.T) {
	c := installed(t, func(cfg *api.Cluster) { cfg.Backup.Schedule, cfg.Backup.Keep = "@every 1s", 2 })
	store, leader := c.Config().Backup.Store, c.leader()
	taken := func(h *sandbox.Host) int { return strings.Count(c.Log(h.Name), "Saved a snapshot") }
	followers := c.nodesBut(leader)
	c.until("each follower has taken two snapshots", func(api.Status) bool { return min(taken(followers[0]), taken(followers[1])) >= 2 })
	equal(t, "the snapshots that the leader took", taken(leader), 0)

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

func TestANodeRestoresItsScheduledBackupFromS3(t *testing.T) {
	c := installed(t, withoutSchedule)
	s3, h := s3server.StartOn(t, c.Client()), c.Host("cp-1")
	c.seed()
	keys := fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3server.AccessKey, s3server.SecretKey)
	for _, n := range c.Nodes() {
		c.must(os.WriteFile(filepath.Join(n.Assets(), "private", "aws-credentials"), keys, 0o600))
	}
	recipient, identity := newAgeKey(t)
	c.expect(c.apply(func(cfg *api.Cluster) {
		cfg.Backup.Enabled, cfg.Backup.Store, cfg.Backup.Compress, cfg.Backup.Recipients = new(true), s3.URL("prod"), true, []string{recipient}
	}), 0)
	saved := c.until("it is backed up", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) }).LastBackup.Location
	c.expect(c.on(h.Name, "snapshot", "list"), 0, "s3://", ".db.zst.age", saved)
	c.put("/later")

	c.destroy(c.Nodes()[1:]...)
	typed := `echo "$NAME" | "$0" restore --from "$1" --identity "$2" --lost cp-2,cp-3`
	c.expect(h.Run(c.ctx, sandbox.Command{Args: []string{"sh", "-c", typed, binary, saved, identity}, Env: append(h.Env(), "NAME="+c.Config().Name)}), 0, "serves again")
	c.holdsSeed(h)
	equal(t, "the write after the snapshot", c.has(h, "/later"), false)
}

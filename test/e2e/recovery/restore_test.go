package recovery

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

func TestRestoreUnderARunningInformer(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{HoldAt: api.StageScaleUp})
	p := c.Published()
	configMaps := p.Core.ConfigMaps("default")
	create := func(name, value string) {
		_, err := configMaps.Create(c.Ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"v": value}}, metav1.CreateOptions{})
		c.Must(err)
	}
	create("kept", "old")
	create("deleted", "old")
	create("changed", "old")
	// The Endpoints in this snapshot list the bootstrap member.
	p.Match(c.Reach(api.StageScaleUp))
	file := c.Snapshot()
	c.Must(c.Resume(c.Ctx))
	before := c.Healthy()

	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(p.Core.RESTClient(), "configmaps", "default", fields.Everything()),
		ObjectType:    &corev1.ConfigMap{}, Handler: cache.ResourceEventHandlerFuncs{},
	})
	go informer.RunWithContext(c.Ctx)
	informed := func(want ...string) {
		t.Helper()
		c.Eventually(func() error {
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
	c.Must(errors.Join(configMaps.Delete(c.Ctx, "deleted", metav1.DeleteOptions{}), configMaps.Delete(c.Ctx, "changed", metav1.DeleteOptions{})))
	create("changed", "new")
	create("added", "new")
	informed("added=new", "changed=new", "kept=old")
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }), 0)
	seen := c.Put("/later")
	apiServer, err := c.Process(sandbox.APIServer)
	c.Must(err)

	c.Expect(c.On("cp-2", "restore", "--from", file, "--yes"), 0, "will be lost", "cp-2 starts the new cluster", "serves again")
	informed("changed=old", "deleted=old", "kept=old")
	after := c.Healthy()
	p.Match(after)
	create("afterwards", "new")
	informed("afterwards=new", "changed=old", "deleted=old", "kept=old")

	if after.ClusterID == before.ClusterID || c.Put("/afterwards") <= seen || !strings.Contains(c.Run("config", "get"), "keep: 7") {
		t.Errorf("the cluster's ID, revision or config is wrong: %+v", after)
	}
	if resp := <-c.EtcdOf().Watch(c.Ctx, "/later", clientv3.WithRev(seen+1)); resp.CompactRevision <= seen {
		t.Errorf("a watch from before the restore got %+v", resp)
	}
	now, err := c.Process(sandbox.APIServer)
	c.Must(err)
	e2e.Equal(t, "kube-apiserver's process", now.PID, apiServer.PID)
	for _, h := range c.Nodes() {
		c.HasSetAside(h, "replaced by "+after.ClusterID.String())
	}
}

func TestRefusedRestoreChangesNothing(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	file, before := c.Snapshot(), c.Healthy()
	c.Put("/later")
	data, err := os.ReadFile(file)
	c.Must(err)
	data[len(data)/2] ^= 1
	c.Must(os.WriteFile(file+".bad", data, 0o600))

	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file+".bad", "--yes"), 1, "nothing was changed")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file, "--dry-run"), 0, "will be lost", "dry run")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file), 3, "type the cluster's name", "--yes")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file, "--yes", "--lost", "cp-9"), 2, "no host of this cluster")
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--yes", "--lost", "cp-3"), 3, "has a quorum")
	c.Must(errors.Join(c.Host("cp-2").Kill(), c.Host("cp-3").Kill()))
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file, "--yes"), 3, "could go on as a second cluster", "--lost cp-2,cp-3")
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--yes", "--lost", "cp-3"), 3, "cp-2 cannot be reached, and may hold newer writes")

	c.Must(errors.Join(c.Host("cp-2").Start(), c.Host("cp-3").Start()))
	e2e.Equal(t, "cluster", c.Healthy().ClusterID, before.ClusterID)
	e2e.Equal(t, "the write after the snapshot", c.Has(c.Leader(), "/later"), true)
}

func TestHostThatMissedARestoreRejoins(t *testing.T) {
	t.Parallel()
	for name, miss := range map[string][2]func(*sandbox.Host) error{
		"switched off": {(*sandbox.Host).Kill, func(h *sandbox.Host) error { return h.Start() }},
		"partitioned":  {(*sandbox.Host).Partition, (*sandbox.Host).Heal},
	} {
		t.Run(name, func(t *testing.T) {
			c := e2e.Installed(t)
			c.Seed()
			file, missed := c.Snapshot(), c.Leader()
			c.Put("/later")
			c.Must(miss[0](missed))
			c.Run("restore", "--from", file, "--yes")
			c.Put("/afterwards")
			c.Must(miss[1](missed))
			c.Healthy()
			c.HoldsSeed(missed)
			e2e.Equal(t, "old and new writes on the host that was missed", []bool{c.Has(missed, "/later"), c.Has(missed, "/afterwards")}, []bool{false, true})
		})
	}
}

func TestRestoreOverDamagedDataAndAnAlarm(t *testing.T) {
	wal := t.TempDir()
	c := e2e.Installed(t, func(cfg *api.Cluster) { cfg.Nodes[0].Storage.WALDir = wal })
	c.Seed()
	file := c.Snapshot()
	// An alarm that no majority can lift stands.
	id := e2e.Member(c.Healthy(), "cp-2").ID
	c.Stop(c.Host("cp-3"))
	c.Rot(c.Host("cp-2"))
	c.RaiseCorrupt(id)
	c.Says("etcd refuses writes", "no majority says whose is right", `"Corrupt data" in docs/operate/recovery.md`)
	c.Expect(c.Etcdpivot(c.Ctx, "defrag"), 3)
	e2e.Equal(t, "alarms", len(c.Says("differs").Alarms), 1)
	for _, h := range c.Nodes() {
		c.Must(h.Kill())
		e2e.Damage(t, h, "snap/db", 0)
		c.Must(h.Start())
	}
	c.Says("cp-1 is blocked", "cp-2 is blocked", "cp-3 is blocked", "no member is running")
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--yes"), 3, "no host that is left has sound data")

	c.Run("restore", "--from", file, "--yes")
	e2e.Equal(t, "alarms", c.Healthy().Alarms, nil)
	c.Put("/afterwards")
	c.HoldsSeed(c.Nodes()...)
}

func TestRestoreResumesAfterEveryKill(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	k := c.Crashing()
	k.Keep(c.Nodes()...)
	c.Must(c.Client().Start())
	before := c.Healthy()
	c.Seed()
	file := c.Snapshot()
	c.Put("/later")
	restore := sandbox.Command{Args: []string{e2e.Binary, "restore", "--from", file, "--yes", "--assets", c.Admin()}, Env: []string{"ETCDPIVOT_CRASH_DIR=" + k.Dir, "TMPDIR=" + t.TempDir()}}

	k.Arm("staged")
	c.Expect(c.Client().Run(c.Ctx, restore), e2e.Killed)
	e2e.Equal(t, "cluster", c.Healthy().ClusterID, before.ClusterID)

	// Only the seed's host has been told when the command dies.
	k.Arm("committed", "fenced", "planting", "adopted", "planted", "started")
	c.Expect(c.Client().Run(c.Ctx, restore), e2e.Killed)
	c.Until("the new cluster serves", func(s api.Status) bool { return s.ClusterID != before.ClusterID && s.Unhealthy() == "" })
	e2e.Equal(t, "points that were never reached", k.Left(), nil)
	c.HoldsSeed(c.Nodes()...)
	e2e.Equal(t, "the write after the snapshot", c.Has(c.Leader(), "/later"), false)
}

func TestScheduledBackupsRotateAndReportFailure(t *testing.T) {
	c := e2e.Installed(t, func(cfg *api.Cluster) { cfg.Backup.Schedule, cfg.Backup.Keep = "@every 1s", 2 })
	store, leader := c.Config().Backup.Store, c.Leader()
	taken := func(h *sandbox.Host) int { return strings.Count(c.Log(h.Name), "Saved a snapshot") }
	followers := c.NodesBut(leader)
	c.Until("each follower has taken two snapshots", func(api.Status) bool { return min(taken(followers[0]), taken(followers[1])) >= 2 })
	e2e.Equal(t, "the snapshots that the leader took", taken(leader), 0)

	// The store becomes a place that nobody can write to.
	c.Shell(leader, fmt.Sprintf(`mount --bind %[1]q %[1]q; until mount -o remount,bind,ro %[1]q; do :; done`, store))
	status := c.Until("backups fail", func(s api.Status) bool { return s.Condition(api.ConditionBackedUp).Reason == "Failing" })
	e2e.Equal(t, "the alert's metric", c.Metric(leader, `etcdpivot_condition{status="False",type="BackedUp"}`), 1)
	c.Expect(c.Etcdpivot(c.Ctx, "doctor"), 1, "cannot take a snapshot")
	c.Run("snapshot", "verify", status.LastBackup.Location)
	if kept, _ := filepath.Glob(filepath.Join(store, "*.db")); len(kept) != 2 || c.Metric(leader, "etcdpivot_backup_age_seconds") <= 0 {
		t.Errorf("the store holds %v", kept)
	}
}

func TestSeedThatIsNotFoundFoundsNothing(t *testing.T) {
	old := e2e.Installed(t)
	old.Seed()
	c := e2e.StartAnother(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	h, file := c.Host("cp-1"), old.Snapshot()
	c.Expect(c.On(h.Name, "restore", "--from", file, "--data-dir", c.Path("elsewhere")), 0, "will found the cluster from it")
	c.Must(c.Resume(c.Ctx))
	c.Says("is to be founded from "+file, "run restore again")
	c.Expect(c.On(h.Name, "restore", "--from", file, "--data-dir", h.DataDir()), 0)
	c.Healthy()
	c.HoldsSeed(h)
}

func TestANodeRestoresItsScheduledBackupFromS3(t *testing.T) {
	c := e2e.Installed(t, e2e.WithoutSchedule)
	s3, h := s3server.StartOn(t, c.Client()), c.Host("cp-1")
	c.Seed()
	keys := fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3server.AccessKey, s3server.SecretKey)
	for _, n := range c.Nodes() {
		c.Must(os.WriteFile(filepath.Join(n.Assets(), "private", "aws-credentials"), keys, 0o600))
	}
	recipient, identity := e2e.NewAgeKey(t)
	c.Expect(c.Apply(func(cfg *api.Cluster) {
		cfg.Backup.Enabled, cfg.Backup.Store, cfg.Backup.Compress, cfg.Backup.Recipients = new(true), s3.URL("prod"), true, []string{recipient}
	}), 0)
	saved := c.Until("it is backed up", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) }).LastBackup.Location
	c.Expect(c.On(h.Name, "snapshot", "list"), 0, "s3://", ".db.zst.age", saved)
	c.Put("/later")

	c.Destroy(c.Nodes()[1:]...)
	typed := `echo "$NAME" | "$0" restore --from "$1" --identity "$2" --lost cp-2,cp-3`
	c.Expect(h.Run(c.Ctx, sandbox.Command{Args: []string{"sh", "-c", typed, e2e.Binary, saved, identity}, Env: append(h.Env(), "NAME="+c.Config().Name)}), 0, "serves again")
	c.HoldsSeed(h)
	e2e.Equal(t, "the write after the snapshot", c.Has(h, "/later"), false)
}

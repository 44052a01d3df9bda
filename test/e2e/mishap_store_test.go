package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// hangStore mounts a file system whose server never answers over the backup directory.
func (c *cluster) hangStore() (mend func()) { return c.hangDir(c.Config().Backup.Store) }

func (c *cluster) hangDir(store string) (mend func()) {
	c.t.Helper()
	const script = `mkdir -p "$0"; exec 3<>/dev/fuse; mount -c -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung "$0"; echo "$1"; exec sleep infinity`
	mounted := "mounted " + c.t.TempDir()
	server, err := c.Client().Spawn(sandbox.Command{Name: "store", Args: []string{"sh", "-ec", script, store, mounted}})
	c.must(err)
	c.logSays("store", mounted)
	return func() {
		c.must(server.Kill())
		c.inDir(store, `umount -c -l "$0"`)
	}
}

func schedule(s api.Schedule) func(*api.Cluster) {
	return func(cfg *api.Cluster) { cfg.Backup.Schedule = s }
}

func backedUp(s api.Status) bool { return s.Is(api.ConditionBackedUp) }

func TestHungBackupStoreDelaysNoRepair(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, quota(16*api.MiB), schedule("@every 1s"))})
	c.until("a snapshot is saved", backedUp)
	mend := c.hangStore()
	c.says("is taking a snapshot")
	c.churnUntilFull()
	c.historyHas("defragment cp-1", "lift the NOSPACE alarm")
	c.put("/afterwards")

	c.until("the stall is reported", func(s api.Status) bool {
		return !backedUp(s) && strings.Contains(s.Condition(api.ConditionBackedUp).Message, "progress")
	})
	c.stop(c.Host("cp-1"))
	mend()
	c.must(c.Host("cp-1").Start())
	c.until("backups go on", backedUp)
}

func TestScheduledSnapshotLeavesEtcdItsRoom(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	h, store := c.Host("cp-1"), c.Config().Backup.Store
	c.inDir(h.DataDir(), `mkdir -p "$0"; mount -t tmpfs -o size=150m,mode=700 none "$0"; mkdir "$0/backups"`)
	c.must(errors.Join(os.Symlink(filepath.Join(h.DataDir(), "backups"), store), c.Resume(c.ctx)))
	c.until("the snapshot is skipped", func(s api.Status) bool {
		return !backedUp(s) && containsAll(s.Condition(api.ConditionBackedUp).Message, "cp-1 cannot take a snapshot", "room")
	})
	c.put("/served")
}

func TestBackupsGoOnAfterAClockWasAhead(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	h := c.Host("cp-1")
	c.startWith(h, "ETCDPIVOT_CLOCK_SKEW=8760h")
	c.logSays(h.Name, "Saved a snapshot")
	c.appears(filepath.Join(h.Assets(), "state", "backup.json"))
	c.must(errors.Join(h.Kill(), h.Start()))
	status := c.until("another snapshot is saved", func(s api.Status) bool { return backedUp(s) && !s.LastBackup.Taken.After(s.ObservedAt) })
	equal(t, "the misdated one is reported", containsAll(strings.Join(status.Hosts[0].Notes, "\n"), "dated in the future", ".v1.db"), true)
}

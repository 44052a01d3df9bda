package mishaps

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestHungBackupStoreDelaysNoRepair(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Quota(16*api.MiB), e2e.Schedule("@every 1s"))})
	c.Until("a snapshot is saved", e2e.BackedUp)
	mend := c.HangStore()
	c.Says("is taking a snapshot")
	c.ChurnUntilFull()
	c.HistoryHas("defragment cp-1", "lift the NOSPACE alarm")
	c.Put("/afterwards")

	c.Until("the stall is reported", func(s api.Status) bool {
		return !e2e.BackedUp(s) && strings.Contains(s.Condition(api.ConditionBackedUp).Message, "progress")
	})
	c.Stop(c.Host("cp-1"))
	mend()
	c.Must(c.Host("cp-1").Start())
	c.Until("backups go on", e2e.BackedUp)
}

func TestScheduledSnapshotLeavesEtcdItsRoom(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	h, store := c.Host("cp-1"), c.Config().Backup.Store
	c.InDir(h.DataDir(), `mkdir -p "$0"; mount -t tmpfs -o size=150m,mode=700 none "$0"; mkdir "$0/backups"`)
	c.Must(errors.Join(os.Symlink(filepath.Join(h.DataDir(), "backups"), store), c.Resume(c.Ctx)))
	c.Until("the snapshot is skipped", func(s api.Status) bool {
		return !e2e.BackedUp(s) && e2e.ContainsAll(s.Condition(api.ConditionBackedUp).Message, "cp-1 cannot take a snapshot", "room")
	})
	c.Put("/served")
}

func TestBackupsGoOnAfterAClockWasAhead(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	h := c.Host("cp-1")
	c.StartWith(h, "ETCDPIVOT_CLOCK_SKEW=8760h")
	c.LogSays(h.Name, "Saved a snapshot")
	c.Appears(filepath.Join(h.Assets(), "state", "backup.json"))
	c.Must(errors.Join(h.Kill(), h.Start()))
	status := c.Until("another snapshot is saved", func(s api.Status) bool { return e2e.BackedUp(s) && !s.LastBackup.Taken.After(s.ObservedAt) })
	e2e.Equal(t, "the misdated one is reported", e2e.ContainsAll(strings.Join(status.Hosts[0].Notes, "\n"), "dated in the future", ".v1.db"), true)
}

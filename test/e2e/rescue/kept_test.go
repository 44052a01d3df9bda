package rescue

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestWhatWasDeletedDaysAgoIsStillInASnapshot(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	c.Healthy()
	c.Put("/deleted")
	store, file := c.Config().Backup.Store, c.Snapshot()
	c.Must(os.Mkdir(store, 0o700))
	_, err := c.EtcdOf().Delete(c.Ctx, "/deleted")
	c.Must(err)
	// Four a day, from 40 days ago up to three days ago.
	friday := time.Now().Add(-72 * time.Hour)
	for age := range 37 * 4 {
		c.Backdate(file, store, friday.Add(-time.Duration(age)*6*time.Hour))
	}
	c.Expect(c.Apply(e2e.With(e2e.WithSchedule, e2e.Schedule("@every 1s"))), 0)
	var taken []string
	for range 6 {
		taken = append(taken, c.LastBackup(taken...))
	}
	c.Expect(c.Apply(e2e.Yearly), 0)
	c.Eventually(func() error {
		if kept := c.SnapshotsIn(store); len(kept) > 4+7+4 {
			return fmt.Errorf("the store holds %d snapshots", len(kept))
		}
		return nil
	})
	for _, ago := range []string{"-48h", "-336h"} {
		e2e.Equal(t, "the keys at "+ago, c.Run("snapshot", "keys", "--prefix", "/deleted", "--at", ago), "/deleted\n")
	}
	e2e.Equal(t, "the latest keys", c.Run("snapshot", "keys", "--prefix", "/deleted", "--at", "latest"), "")
}

func TestAClusterThatIsReinstalledEmptyLeavesTheDeadOnesBackups(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Schedule("@every 1s"))})
	dead, h, store := c.Healthy().ClusterID.String(), c.Host("cp-1"), c.Config().Backup.Store
	c.Seed()
	c.LastBackup(c.LastBackup(c.LastBackup()))
	c.Destroy(h)
	theirs := c.SnapshotsIn(store)
	c.Must(errors.Join(os.RemoveAll(filepath.Join(c.Admin(), "state")), h.Start()))
	taken := slices.Clone(theirs)
	for range 6 {
		taken = append(taken, c.LastBackup(taken...))
	}
	e2e.Equal(t, "the dead cluster's snapshots", c.SnapshotsIn(store)[:len(theirs)], theirs)
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, "also holds", "--cluster "+dead)
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--at", "latest", "--yes"), 3, "another cluster with the same name", "--cluster "+dead)
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", theirs[0], "--yes"), 3, "another cluster", "--cluster "+dead)
	c.Run("snapshot", "save", "--keep", "1")
	e2e.Equal(t, "the dead cluster's snapshots after a save by hand", c.SnapshotsIn(store)[:len(theirs)], theirs)

	c.Run("restore", "--at", "latest", "--cluster", dead, "--yes")
	c.HoldsSeed(h)
	t.Log("The dead cluster is now this one's past, and needs no flag.")
	c.LastBackup()
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--at", "latest", "--dry-run"), 0)
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", theirs[0], "--dry-run"), 0)
}

func TestGapsAndRestoresDoNotShortenTheArchive(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving, e2e.Quota(16*api.MiB), func(cfg *api.Cluster) { cfg.Backup.Keep = 2 })})
	c.Archived(1)
	before := c.Put("/data/before")
	c.Archived(before)
	for range 3 {
		c.ChurnUntilFull()
		c.Run("wait", "--for", "condition=Writable")
		c.Archived(c.Put("/data/after"))
		c.Run("restore", "--at", "latest", "--yes")
		c.Archived(c.Put("/data/after"))
	}
	e2e.Equal(t, "the keys from before", c.Run("snapshot", "keys", "--prefix", "/data/", "--revision", fmt.Sprint(before)), "/data/before\n")
}

func TestReplacingEveryMachineKeepsTheSnapshots(t *testing.T) {
	c := e2e.InstalledApart(t, e2e.Yearly)
	first, hosts := c.LastBackup(), c.Nodes()
	c.AwaitTwoCopies(first, hosts...)
	for next := 4; next <= 6; next++ {
		leaver := hosts[0]
		c.Expect(c.Apply(c.NodesNamed(next-2, next-1, next)), 0)
		c.Boot(next)
		hosts = append(hosts[1:], c.Host(fmt.Sprint("cp-", next)))
		c.Until(leaver.Name+" is removed", func(s api.Status) bool { return e2e.Member(s, leaver.Name).ID == 0 })
		e2e.Equal(t, "the nodes that hold the snapshot once "+leaver.Name+" has left", min(len(c.Holders(first, hosts...)), 2), 2)
		c.Healthy()
		c.Must(leaver.Kill())
		c.Expect(c.On(leaver.Name, "uninstall"), 0)
		e2e.Equal(t, "the snapshots that are left on "+leaver.Name, len(c.SnapshotsIn(c.StoreOf(leaver))), 0)
	}
	e2e.Equal(t, "the snapshots", e2e.SnapshotLocations(c, c.Etcdpivot(c.Ctx, "snapshot", "list", "-o", "json")), []string{first})
}

func TestANodeThatLeavesErasesNothingFromASharedStore(t *testing.T) {
	c := e2e.Installed(t, e2e.Yearly)
	first, leaver := c.LastBackup(), c.Host("cp-1")
	c.Expect(c.Apply(c.NodesNamed(2, 3, 4)), 0)
	c.Boot(4)
	c.Until("cp-1 is removed", func(s api.Status) bool { return e2e.Member(s, leaver.Name).ID == 0 && s.WaitingFor == "" })
	c.Must(leaver.Kill())
	c.Expect(c.On(leaver.Name, "uninstall"), 0, "Kept "+first)
	c.Run("snapshot", "verify", first)
}

// onSmallDisk returns a node whose data and backups share a disk of that many MiB, and that has yet to take a snapshot.
func onSmallDisk(t *testing.T, mib int) (c *e2e.Cluster, store string) {
	c = e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	h := c.Host("cp-1")
	c.InDir(h.DataDir(), fmt.Sprintf(`mkdir -p "$0"; mount -t tmpfs -o size=%dm,mode=700 none "$0"; mkdir "$0/backups"`, mib))
	c.Must(errors.Join(os.Symlink(filepath.Join(h.DataDir(), "backups"), c.Config().Backup.Store), c.Resume(c.Ctx)))
	c.Healthy()
	return c, c.Config().Backup.Store
}

// leaveFree fills the disk of dir with a file that is no backup, up to that many MiB.
func leaveFree(c *e2e.Cluster, dir string, mib int) {
	c.InDir(dir, fmt.Sprintf(`fallocate -l $(($(df -B1 --output=avail "$0" | tail -1) - %d * 1048576)) "$0/logs"`, mib))
}

func TestASaveThatCannotFitDeletesNothing(t *testing.T) {
	c, store := onSmallDisk(t, 500)
	for range 4 {
		c.Run("snapshot", "save")
	}
	kept := c.SnapshotsIn(store)
	leaveFree(c, store, 100)
	c.Expect(c.Etcdpivot(c.Ctx, "snapshot", "save", "--keep", "4"), 1, "none was pruned")
	c.Expect(c.Apply(e2e.WithSchedule), 0)
	c.Says("cannot take a snapshot", "none was pruned")
	e2e.Equal(t, "the snapshots", c.SnapshotsIn(store), kept)
}

func TestNoSnapshotIsPrunedForRoomThatTrimmingFrees(t *testing.T) {
	c, store := onSmallDisk(t, 900)
	h, k, client := c.Host("cp-1"), c.Crashing("pause-trimming"), c.EtcdOf()
	c.Must(h.Kill())
	k.Start(h)
	c.Healthy()
	for i := range 300 {
		_, err := client.Put(c.Ctx, fmt.Sprint("/large/", i), string(e2e.Noise(32*api.KiB)))
		c.Must(err)
	}
	for range 3 {
		c.Run("snapshot", "save")
	}
	kept := c.SnapshotsIn(store)
	// The restore sets this unfinished defragmentation aside with the data.
	c.Shell(h, `fallocate -l 100MiB "$0/member/snap/db.tmp.1"`)
	c.Run("restore", "--at", "latest", "--yes")
	resume := k.PausedAt("trimming")
	c.Healthy()

	// Beside etcd's reserve, there is room for half a snapshot.
	var dbSize int
	_, err := fmt.Sscan(h.Run(c.Ctx, sandbox.Command{Args: []string{"stat", "-c", "%s", filepath.Join(h.DataDir(), "member/snap/db")}}).Stdout, &dbSize)
	c.Must(err)
	leaveFree(c, store, 256+3*dbSize>>20+5)
	c.Expect(c.Apply(e2e.With(e2e.WithSchedule, e2e.Yearly)), 0)
	// The trimming outlasts the time that a snapshot of this size takes.
	time.Sleep(3 * time.Second)
	resume()
	kept = append(kept, c.LastBackup(kept...))
	e2e.Equal(t, "the snapshots", c.SnapshotsIn(store), kept)
}

func TestBackupsLeaveTheKubeletAFifthOfTheDisk(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	c.Healthy()
	store, client := c.Config().Backup.Store, c.EtcdOf()
	// The next write copies the page of the last values. Large ones would make every later snapshot larger than the one measured here.
	for i := range 300 {
		_, err := client.Put(c.Ctx, fmt.Sprint("/large/", i), string(e2e.Noise(32*api.KiB)))
		c.Must(err)
	}
	// There is room for two snapshots and a half, beside the fifth.
	c.InDir(store, `mkdir "$0"; mount -t tmpfs -o size=100m,mode=700 none "$0"`)
	snapshot, err := os.Stat(c.Snapshot())
	c.Must(err)
	leaveFree(c, store, 20+int(snapshot.Size()*5/2>>20))
	c.Expect(c.Apply(e2e.With(e2e.WithSchedule, e2e.Schedule("@every 1s"))), 0)
	c.Says("too little room for the backup history", "a fifth")
	c.Expect(c.Apply(e2e.Yearly), 0)
	c.Until("the last snapshot is saved", func(s api.Status) bool { return e2e.BackedUp(s) && s.WaitingFor == "" })
	used := c.Client().Run(c.Ctx, sandbox.Command{Args: []string{"df", "--output=pcent", store}}).Stdout
	if kept := c.SnapshotsIn(store); len(kept) != 2 || strings.Fields(used)[1] > "80%" {
		t.Errorf("the store holds %q, and its disk has %s", kept, used)
	}
}

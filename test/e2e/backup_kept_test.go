package e2e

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
)

func TestWhatWasDeletedDaysAgoIsStillInASnapshot(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, withoutSchedule)})
	c.healthy()
	c.put("/deleted")
	store, file := c.Config().Backup.Store, c.snapshot()
	c.must(os.Mkdir(store, 0o700))
	_, err := c.etcd().Delete(c.ctx, "/deleted")
	c.must(err)
	// Four a day, from 40 days ago up to three days ago.
	friday := time.Now().Add(-72 * time.Hour)
	for age := range 37 * 4 {
		c.backdate(file, store, friday.Add(-time.Duration(age)*6*time.Hour))
	}
	c.expect(c.apply(with(withSchedule, schedule("@every 1s"))), 0)
	var taken []string
	for range 6 {
		taken = append(taken, c.lastBackup(taken...))
	}
	c.expect(c.apply(yearly), 0)
	c.eventually(func() error {
		if kept := c.snapshotsIn(store); len(kept) > 4+7+4 {
			return fmt.Errorf("the store holds %d snapshots", len(kept))
		}
		return nil
	})
	for _, ago := range []string{"-48h", "-336h"} {
		equal(t, "the keys at "+ago, c.run("snapshot", "keys", "--prefix", "/deleted", "--at", ago), "/deleted\n")
	}
	equal(t, "the latest keys", c.run("snapshot", "keys", "--prefix", "/deleted", "--at", "latest"), "")
}

func TestAClusterThatIsReinstalledEmptyLeavesTheDeadOnesBackups(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, schedule("@every 1s"))})
	dead, h, store := c.healthy().ClusterID.String(), c.Host("cp-1"), c.Config().Backup.Store
	c.seed()
	c.lastBackup(c.lastBackup(c.lastBackup()))
	c.destroy(h)
	theirs := c.snapshotsIn(store)
	c.must(errors.Join(os.RemoveAll(filepath.Join(c.Admin(), "state")), h.Start()))
	taken := slices.Clone(theirs)
	for range 6 {
		taken = append(taken, c.lastBackup(taken...))
	}
	equal(t, "the dead cluster's snapshots", c.snapshotsIn(store)[:len(theirs)], theirs)
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, "also holds", "--cluster "+dead)
	c.expect(c.Etcdpivot(c.ctx, "restore", "--at", "latest", "--yes"), 3, "another cluster with the same name", "--cluster "+dead)
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", theirs[0], "--yes"), 3, "another cluster", "--cluster "+dead)
	c.run("snapshot", "save", "--keep", "1")
	equal(t, "the dead cluster's snapshots after a save by hand", c.snapshotsIn(store)[:len(theirs)], theirs)

	c.run("restore", "--at", "latest", "--cluster", dead, "--yes")
	c.holdsSeed(h)
	t.Log("The dead cluster is now this one's past, and needs no flag.")
	c.lastBackup()
	c.expect(c.Etcdpivot(c.ctx, "restore", "--at", "latest", "--dry-run"), 0)
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", theirs[0], "--dry-run"), 0)
}

func TestGapsAndRestoresDoNotShortenTheArchive(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, archiving, quota(16*api.MiB), func(cfg *api.Cluster) { cfg.Backup.Keep = 2 })})
	c.archived(1)
	before := c.put("/data/before")
	c.archived(before)
	for range 3 {
		c.churnUntilFull()
		c.run("wait", "--for", "condition=Writable")
		c.archived(c.put("/data/after"))
		c.run("restore", "--at", "latest", "--yes")
		c.archived(c.put("/data/after"))
	}
	equal(t, "the keys from before", c.run("snapshot", "keys", "--prefix", "/data/", "--revision", fmt.Sprint(before)), "/data/before\n")
}

func TestReplacingEveryMachineKeepsTheSnapshots(t *testing.T) {
	c := installedApart(t, yearly)
	first, hosts := c.lastBackup(), c.Nodes()
	c.awaitTwoCopies(first, hosts...)
	for next := 4; next <= 6; next++ {
		leaver := hosts[0]
		c.expect(c.apply(c.nodes(next-2, next-1, next)), 0)
		c.boot(next)
		hosts = append(hosts[1:], c.Host(fmt.Sprint("cp-", next)))
		c.until(leaver.Name+" is removed", func(s api.Status) bool { return member(s, leaver.Name).ID == 0 })
		equal(t, "the nodes that hold the snapshot once "+leaver.Name+" has left", min(len(c.holders(first, hosts...)), 2), 2)
		c.healthy()
		c.must(leaver.Kill())
		c.expect(c.on(leaver.Name, "uninstall"), 0)
		equal(t, "the snapshots that are left on "+leaver.Name, len(c.snapshotsIn(c.storeOf(leaver))), 0)
	}
	equal(t, "the snapshots", snapshotLocations(c, c.Etcdpivot(c.ctx, "snapshot", "list", "-o", "json")), []string{first})
}

func TestANodeThatLeavesErasesNothingFromASharedStore(t *testing.T) {
	c := installed(t, yearly)
	first, leaver := c.lastBackup(), c.Host("cp-1")
	c.expect(c.apply(c.nodes(2, 3, 4)), 0)
	c.boot(4)
	c.until("cp-1 is removed", func(s api.Status) bool { return member(s, leaver.Name).ID == 0 && s.WaitingFor == "" })
	c.must(leaver.Kill())
	c.expect(c.on(leaver.Name, "uninstall"), 0, "Kept "+first)
	c.run("snapshot", "verify", first)
}

// onSmallDisk returns a node whose data and backups share a disk of that many MiB, and that has yet to take a snapshot.
func onSmallDisk(t *testing.T, mib int) (c *cluster, store string) {
	c = start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, withoutSchedule)})
	h := c.Host("cp-1")
	c.inDir(h.DataDir(), fmt.Sprintf(`mkdir -p "$0"; mount -t tmpfs -o size=%dm,mode=700 none "$0"; mkdir "$0/backups"`, mib))
	c.must(errors.Join(os.Symlink(filepath.Join(h.DataDir(), "backups"), c.Config().Backup.Store), c.Resume(c.ctx)))
	c.healthy()
	return c, c.Config().Backup.Store
}

// leaveFree fills the disk of dir with a file that is no backup, up to that many MiB.
func (c *cluster) leaveFree(dir string, mib int) {
	c.inDir(dir, fmt.Sprintf(`fallocate -l $(($(df -B1 --output=avail "$0" | tail -1) - %d * 1048576)) "$0/logs"`, mib))
}

func TestASaveThatCannotFitDeletesNothing(t *testing.T) {
	c, store := onSmallDisk(t, 500)
	for range 4 {
		c.run("snapshot", "save")
	}
	kept := c.snapshotsIn(store)
	c.leaveFree(store, 100)
	c.expect(c.Etcdpivot(c.ctx, "snapshot", "save", "--keep", "4"), 1, "none was pruned")
	c.expect(c.apply(withSchedule), 0)
	c.says("cannot take a snapshot", "none was pruned")
	equal(t, "the snapshots", c.snapshotsIn(store), kept)
}

func TestNoSnapshotIsPrunedForRoomThatTrimmingFrees(t *testing.T) {
	c, store := onSmallDisk(t, 900)
	h, k, client := c.Host("cp-1"), c.crashing("pause-trimming"), c.etcd()
	c.must(h.Kill())
	k.start(h)
	c.healthy()
	for i := range 300 {
		_, err := client.Put(c.ctx, fmt.Sprint("/large/", i), string(noise(32*api.KiB)))
		c.must(err)
	}
	for range 3 {
		c.run("snapshot", "save")
	}
	kept := c.snapshotsIn(store)
	// The restore sets this unfinished defragmentation aside with the data.
	c.shell(h, `fallocate -l 100MiB "$0/member/snap/db.tmp.1"`)
	c.run("restore", "--at", "latest", "--yes")
	resume := k.pausedAt("trimming")
	c.healthy()

	// Beside etcd's reserve, there is room for half a snapshot.
	var dbSize int
	_, err := fmt.Sscan(h.Run(c.ctx, sandbox.Command{Args: []string{"stat", "-c", "%s", filepath.Join(h.DataDir(), "member/snap/db")}}).Stdout, &dbSize)
	c.must(err)
	c.leaveFree(store, 256+3*dbSize>>20+5)
	c.expect(c.apply(with(withSchedule, yearly)), 0)
	// The trimming outlasts the time that a snapshot of this size takes.
	time.Sleep(3 * time.Second)
	resume()
	kept = append(kept, c.lastBackup(kept...))
	equal(t, "the snapshots", c.snapshotsIn(store), kept)
}

func TestBackupsLeaveTheKubeletAFifthOfTheDisk(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, withoutSchedule)})
	c.healthy()
	store, client := c.Config().Backup.Store, c.etcd()
	// The next write copies the page of the last values. Large ones would make every later snapshot larger than the one measured here.
	for i := range 300 {
		_, err := client.Put(c.ctx, fmt.Sprint("/large/", i), string(noise(32*api.KiB)))
		c.must(err)
	}
	// There is room for two snapshots and a half, beside the fifth.
	c.inDir(store, `mkdir "$0"; mount -t tmpfs -o size=100m,mode=700 none "$0"`)
	snapshot, err := os.Stat(c.snapshot())
	c.must(err)
	c.leaveFree(store, 20+int(snapshot.Size()*5/2>>20))
	c.expect(c.apply(with(withSchedule, schedule("@every 1s"))), 0)
	c.says("too little room for the backup history", "a fifth")
	c.expect(c.apply(yearly), 0)
	c.until("the last snapshot is saved", func(s api.Status) bool { return backedUp(s) && s.WaitingFor == "" })
	used := c.Client().Run(c.ctx, sandbox.Command{Args: []string{"df", "--output=pcent", store}}).Stdout
	if kept := c.snapshotsIn(store); len(kept) != 2 || strings.Fields(used)[1] > "80%" {
		t.Errorf("the store holds %q, and its disk has %s", kept, used)
	}
}

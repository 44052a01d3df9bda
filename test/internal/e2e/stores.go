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

func Archiving(cfg *api.Cluster) {
	cfg.Backup.Continuous = api.Continuous{Enabled: true, Interval: api.Duration(time.Second)}
}

// Archived waits until the store can restore that revision.
func (c *Cluster) Archived(revision int64) {
	c.T.Helper()
	c.Until(fmt.Sprint("revision ", revision, " is archived"), func(s api.Status) bool {
		return s.Is(api.ConditionBackedUp) && s.Archive != nil && s.Archive.Revision >= revision && s.WaitingFor == ""
	})
}

// SegmentOf returns the file that holds a revision.
func (c *Cluster) SegmentOf(revision int64) string {
	c.T.Helper()
	files, _ := filepath.Glob(filepath.Join(c.Config().Backup.Store, "*.archive", "*.log"))
	for _, file := range files {
		var first, last int64
		if _, err := fmt.Sscanf(filepath.Base(file)[17:], "%19d_%19d", &first, &last); err == nil && first <= revision && revision <= last {
			return file
		}
	}
	c.T.Fatalf("no segment of %q has revision %d", files, revision)
	return ""
}

// SeparateStores makes backup.store another directory on each host, as it is on real machines. It is a link into the working
// directory, which a host's programs get from startWith and on.
func (c *Cluster) SeparateStores() {
	c.T.Helper()
	c.OwnStores = true
	c.Must(os.Symlink("/proc/self/cwd/store", c.Config().Backup.Store))
}

func (c *Cluster) StoreOf(h *sandbox.Host) string {
	if !c.OwnStores {
		return c.Config().Backup.Store
	}
	return c.Path("disks", h.Name, "store")
}

func (c *Cluster) fromDiskOf(h *sandbox.Host, args []string) []string {
	c.T.Helper()
	if !c.OwnStores {
		return args
	}
	c.Must(os.MkdirAll(c.StoreOf(h), 0o700))
	return append([]string{"env", "-C", filepath.Dir(c.StoreOf(h))}, args...)
}

// InstalledApart is installed with a store for each node.
func InstalledApart(t *testing.T, configure ...func(*api.Cluster)) *Cluster {
	t.Helper()
	c := Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: With(append(configure, FoundOnNode)...)})
	c.SeparateStores()
	c.Must(c.Client().Start())
	for _, h := range c.Nodes() {
		c.StartWith(h)
	}
	c.Healthy()
	return c
}

// Holders returns the hosts, of those given, whose stores have the snapshot.
func (c *Cluster) Holders(location string, hosts ...*sandbox.Host) []*sandbox.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *sandbox.Host) bool {
		_, err := os.Stat(filepath.Join(c.StoreOf(h), filepath.Base(location)))
		return err != nil
	})
}

func (c *Cluster) AwaitTwoCopies(location string, hosts ...*sandbox.Host) (holders []*sandbox.Host) {
	c.T.Helper()
	c.Eventually(func() error {
		if holders = c.Holders(location, hosts...); len(holders) < 2 {
			return fmt.Errorf("%d nodes hold %s", len(holders), location)
		}
		return nil
	})
	return holders
}

// LastBackup waits for one that is none of those given.
func (c *Cluster) LastBackup(but ...string) string {
	c.T.Helper()
	return c.Until("a new snapshot is saved", func(s api.Status) bool { return BackedUp(s) && !slices.Contains(but, s.LastBackup.Location) }).LastBackup.Location
}

// Backdate copies a snapshot into a store, under the name that it would have had at that time.
func (c *Cluster) Backdate(file, store string, at time.Time) string {
	c.T.Helper()
	name := filepath.Join(store, "sandbox_"+at.UTC().Format("20060102T150405.000000Z")+".v1.db")
	content, err := os.ReadFile(file)
	c.Must(errors.Join(err, os.WriteFile(name+".part", content, 0o600), os.Rename(name+".part", name)))
	return name
}

// SnapshotsIn also sees a directory that is mounted only inside the sandbox.
func (c *Cluster) SnapshotsIn(store string) []string {
	return strings.Fields(c.Client().Run(c.Ctx, sandbox.Command{Args: []string{"sh", "-c", `ls "$0"/*.db`, store}}).Stdout)
}

func WithSchedule(cfg *api.Cluster) { cfg.Backup.Enabled = new(true) }

// Yearly takes one snapshot, and then no more for as long as a test runs.
func Yearly(cfg *api.Cluster) { cfg.Backup.Schedule = "@every 8760h" }

// TakeImages is a snapshot of each node's machine. Revert stops the machines, and starts them from it.
func (c *Cluster) TakeImages(withStores bool, start func(*sandbox.Host)) (revert func()) {
	c.T.Helper()
	image := c.T.TempDir()
	each := func(do func(*sandbox.Host) error) {
		for _, h := range c.Nodes() {
			c.Must(do(h))
		}
	}
	copyAll := func(script string) {
		for _, h := range c.Nodes() {
			disks := []string{h.DataDir(), h.Assets()}
			if withStores {
				disks = append(disks, c.StoreOf(h))
			}
			for i, disk := range disks {
				c.InDir(disk, fmt.Sprintf(script, filepath.Join(image, fmt.Sprint(h.Name, i))))
			}
		}
	}
	each((*sandbox.Host).Freeze)
	copyAll(`cp -a --sparse=always "$0/." %q`)
	each((*sandbox.Host).Heal)
	return func() {
		each((*sandbox.Host).Kill)
		copyAll(`find "$0/" -mindepth 1 -delete; cp -a %q/. "$0"`)
		for _, h := range c.Nodes() {
			start(h)
		}
	}
}

// HangStore mounts a file system whose server never answers over the backup directory.
func (c *Cluster) HangStore() (mend func()) { return c.HangDir(c.Config().Backup.Store) }

func (c *Cluster) HangDir(store string) (mend func()) {
	c.T.Helper()
	const script = `mkdir -p "$0"; exec 3<>/dev/fuse; mount -c -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung "$0"; echo "$1"; exec sleep infinity`
	mounted := "mounted " + c.T.TempDir()
	server, err := c.Client().Spawn(sandbox.Command{Name: "store", Args: []string{"sh", "-ec", script, store, mounted}})
	c.Must(err)
	c.LogSays("store", mounted)
	return func() {
		c.Must(server.Kill())
		c.InDir(store, `umount -c -l "$0"`)
	}
}

func Schedule(s api.Schedule) func(*api.Cluster) {
	return func(cfg *api.Cluster) { cfg.Backup.Schedule = s }
}

func BackedUp(s api.Status) bool { return s.Is(api.ConditionBackedUp) }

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

// separateStores makes backup.store another directory on each host, as it is on real machines. It is a link into the working
// directory, which a host's programs get from startWith and on.
func (c *cluster) separateStores() {
	c.t.Helper()
	c.ownStores = true
	c.must(os.Symlink("/proc/self/cwd/store", c.Config().Backup.Store))
}

func (c *cluster) storeOf(h *sandbox.Host) string {
	if !c.ownStores {
		return c.Config().Backup.Store
	}
	return c.Path("disks", h.Name, "store")
}

func (c *cluster) fromDiskOf(h *sandbox.Host, args []string) []string {
	c.t.Helper()
	if !c.ownStores {
		return args
	}
	c.must(os.MkdirAll(c.storeOf(h), 0o700))
	return append([]string{"env", "-C", filepath.Dir(c.storeOf(h))}, args...)
}

// installedApart is installed with a store for each node.
func installedApart(t *testing.T, configure ...func(*api.Cluster)) *cluster {
	t.Helper()
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(append(configure, foundOnNode)...)})
	c.separateStores()
	c.must(c.Client().Start())
	for _, h := range c.Nodes() {
		c.startWith(h)
	}
	c.healthy()
	return c
}

// holders returns the hosts, of those given, whose stores have the snapshot.
func (c *cluster) holders(location string, hosts ...*sandbox.Host) []*sandbox.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *sandbox.Host) bool {
		_, err := os.Stat(filepath.Join(c.storeOf(h), filepath.Base(location)))
		return err != nil
	})
}

func (c *cluster) awaitTwoCopies(location string, hosts ...*sandbox.Host) (holders []*sandbox.Host) {
	c.t.Helper()
	c.eventually(func() error {
		if holders = c.holders(location, hosts...); len(holders) < 2 {
			return fmt.Errorf("%d nodes hold %s", len(holders), location)
		}
		return nil
	})
	return holders
}

// lastBackup waits for one that is none of those given.
func (c *cluster) lastBackup(but ...string) string {
	c.t.Helper()
	return c.until("a new snapshot is saved", func(s api.Status) bool { return backedUp(s) && !slices.Contains(but, s.LastBackup.Location) }).LastBackup.Location
}

// backdate copies a snapshot into a store, under the name that it would have had at that time.
func (c *cluster) backdate(file, store string, at time.Time) string {
	c.t.Helper()
	name := filepath.Join(store, "sandbox_"+at.UTC().Format("20060102T150405.000000Z")+".v1.db")
	content, err := os.ReadFile(file)
	c.must(errors.Join(err, os.WriteFile(name+".part", content, 0o600), os.Rename(name+".part", name)))
	return name
}

// snapshotsIn also sees a directory that is mounted only inside the sandbox.
func (c *cluster) snapshotsIn(store string) []string {
	return strings.Fields(c.Client().Run(c.ctx, sandbox.Command{Args: []string{"sh", "-c", `ls "$0"/*.db`, store}}).Stdout)
}

func withSchedule(cfg *api.Cluster) { cfg.Backup.Enabled = new(true) }

// yearly takes one snapshot, and then no more for as long as a test runs.
func yearly(cfg *api.Cluster) { cfg.Backup.Schedule = "@every 8760h" }

// takeImages is a snapshot of each node's machine. Revert stops the machines, and starts them from it.
func (c *cluster) takeImages(start func(*sandbox.Host)) (revert func()) {
	c.t.Helper()
	image := c.t.TempDir()
	each := func(do func(*sandbox.Host) error) {
		for _, h := range c.Nodes() {
			c.must(do(h))
		}
	}
	copyAll := func(script string) {
		for _, h := range c.Nodes() {
			disks := []string{h.DataDir(), h.Assets()}
			if c.ownStores {
				disks = append(disks, c.storeOf(h))
			}
			for i, disk := range disks {
				c.inDir(disk, fmt.Sprintf(script, filepath.Join(image, fmt.Sprint(h.Name, i))))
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

//go:build heavy

package alerts

import (
	"errors"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

var databaseIncidents = []incident{
	{
		name: "live data fills the quota", alerts: []string{"EtcdpivotNoSpace", "EtcdpivotQuotaNearlyFull"}, configure: []func(*api.Cluster){e2e.Quota(16 * api.MiB)},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return c.FillWithLiveData, func() {
				c.Expect(c.Apply(e2e.Quota(64*api.MiB)), 0)
				c.Healthy()
			}
		},
	},
	{
		name: "the data grows fast", alerts: []string{"EtcdpivotQuotaFullSoon"}, nodes: 1, configure: []func(*api.Cluster){e2e.Quota(256 * api.MiB)},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			fault = func() {
				client := c.EtcdOf()
				for i := range 16 {
					_, err := client.Put(c.Ctx, fmt.Sprint("/jobs/", i), string(e2e.Noise(api.MiB)))
					c.Must(err)
				}
			}
			return fault, func() {
				_, err := c.EtcdOf().Delete(c.Ctx, "/jobs/", clientv3.WithPrefix())
				c.Must(err)
				c.Put("/afterwards")
				c.CompactByHand()
			}
		},
	},
	{
		name: "two members differ while the third is off", alerts: []string{"EtcdpivotCorrupt", "EtcdpivotDataDiffers"},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			var off *sandbox.Host
			fault = func() {
				id, leader := e2e.Member(c.Healthy(), c.Follower().Name).ID, c.Leader()
				off = c.NodesBut(leader, c.Follower())[0]
				c.Stop(off)
				c.Rot(c.NodesBut(leader, off)[0])
				c.RaiseCorrupt(id)
			}
			return fault, func() {
				c.Must(off.Start())
				c.Healthy()
			}
		},
	},
	{
		name: "a member is damaged and replaced", alerts: []string{"EtcdpivotDataWasDamaged"},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			h := c.Host("cp-2")
			fault = func() {
				before := c.Healthy()
				c.Rot(h)
				c.CompactByHand()
				c.ReplacesOnly(h, before)
			}
			// A new machine under that name ends the alert before the day is over.
			return fault, func() {
				c.Destroy(h)
				c.Run("apply", "--reissue", h.Name)
				c.Must(h.Start())
				c.Healthy()
			}
		},
	},
	{
		name: "compaction is off", alerts: []string{"EtcdpivotNobodyCompacts"}, nodes: 1,
		configure: []func(*api.Cluster){func(cfg *api.Cluster) { cfg.Maintenance.Compaction.Mode = api.CompactionOff }},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { writeRevisions(c, 201_000) }, c.CompactByHand
		},
	},
	{
		name: "the disk fills", alerts: []string{"EtcdpivotDiskTooSmallToDefragment"}, nodes: 1,
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			h := c.Host("cp-1")
			c.Shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=1g,mode=700 none "$0"`)
			return func() { c.Shell(h, `mount -o remount,size=180m "$0"`) }, func() { c.Shell(h, `mount -o remount,size=1g "$0"`) }
		},
	},
	{
		name: "a member loses its peers", alerts: []string{"EtcdpivotWatchLag"},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			var h *sandbox.Host
			fault = func() {
				h = c.Follower()
				c.Must(errors.Join(h.BlockInbound(2380), h.BlockOutbound(2380)))
			}
			return fault, func() {
				c.Must(h.Heal())
				c.Healthy()
			}
		},
	},
	{
		name: "a member is slow on a slow disk", alerts: []string{"EtcdpivotSlowFsync", "EtcdpivotDegraded"},
		// A scrape waits for the slow member's report, and may take no longer than its interval, which is 5 s here.
		scale: gentleScale,
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			// A member counts as slow only beside peers that are five times as fast, which a busy machine's disk may not be.
			for _, peer := range []string{"cp-1", "cp-3"} {
				c.Shell(c.Host(peer), `mkdir -p "$0"; mount -t tmpfs -o size=1g,mode=700 none "$0"`)
			}
			d, err := disk.Mount(c.Sandbox, c.Host("cp-2").DataDir())
			c.Must(err)
			fault = func() {
				keepWriting(c)
				c.Must(d.SlowDown(120 * time.Millisecond))
				c.Says("MemberSlow")
			}
			return fault, func() { c.Must(d.SlowDown(0)) }
		},
	},
}

// writeRevisions uses many writers, so that etcd syncs their writes together.
func writeRevisions(c *e2e.Cluster, count int) {
	c.T.Helper()
	client, errs := c.EtcdOf(c.Leader()), make([]error, 200)
	var writing sync.WaitGroup
	for i := range errs {
		writing.Go(func() {
			for n := i; n < count && errs[i] == nil; n += len(errs) {
				_, errs[i] = client.Put(c.Ctx, "/k", "")
			}
		})
	}
	writing.Wait()
	c.Must(errors.Join(errs...))
}

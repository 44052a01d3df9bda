//go:build alerts

package e2e

import (
	"errors"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
)

var databaseIncidents = []incident{
	{
		name: "live data fills the quota", alerts: []string{"EtcdpivotNoSpace", "EtcdpivotQuotaNearlyFull"}, configure: []func(*api.Cluster){quota(16 * api.MiB)},
		stage: func(c *cluster) (fault, cure func()) {
			return c.fillWithLiveData, func() {
				c.expect(c.apply(quota(64*api.MiB)), 0)
				c.healthy()
			}
		},
	},
	{
		name: "the data grows fast", alerts: []string{"EtcdpivotQuotaFullSoon"}, nodes: 1, configure: []func(*api.Cluster){quota(256 * api.MiB)},
		stage: func(c *cluster) (fault, cure func()) {
			fault = func() {
				client := c.etcd()
				for i := range 16 {
					_, err := client.Put(c.ctx, fmt.Sprint("/jobs/", i), string(noise(api.MiB)))
					c.must(err)
				}
			}
			return fault, func() {
				_, err := c.etcd().Delete(c.ctx, "/jobs/", clientv3.WithPrefix())
				c.must(err)
				c.put("/afterwards")
				c.compactByHand()
			}
		},
	},
	{
		name: "two members differ while the third is off", alerts: []string{"EtcdpivotCorrupt", "EtcdpivotDataDiffers"},
		stage: func(c *cluster) (fault, cure func()) {
			var off *sandbox.Host
			fault = func() {
				id, leader := member(c.healthy(), c.follower().Name).ID, c.leader()
				off = c.nodesBut(leader, c.follower())[0]
				c.stop(off)
				c.rot(c.nodesBut(leader, off)[0])
				c.raiseCorrupt(id)
			}
			return fault, func() {
				c.must(off.Start())
				c.healthy()
			}
		},
	},
	{
		name: "a member is damaged and replaced", alerts: []string{"EtcdpivotDataWasDamaged"},
		stage: func(c *cluster) (fault, cure func()) {
			h := c.Host("cp-2")
			fault = func() {
				before := c.healthy()
				c.rot(h)
				c.compactByHand()
				c.replacesOnly(h, before)
			}
			// A new machine under that name ends the alert before the day is over.
			return fault, func() {
				c.destroy(h)
				c.run("apply", "--reissue", h.Name)
				c.must(h.Start())
				c.healthy()
			}
		},
	},
	{
		name: "compaction is off", alerts: []string{"EtcdpivotNobodyCompacts"}, nodes: 1,
		configure: []func(*api.Cluster){func(cfg *api.Cluster) { cfg.Maintenance.Compaction.Mode = api.CompactionOff }},
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.writeRevisions(201_000) }, c.compactByHand
		},
	},
	{
		name: "the disk fills", alerts: []string{"EtcdpivotDiskTooSmallToDefragment"}, nodes: 1,
		stage: func(c *cluster) (fault, cure func()) {
			h := c.Host("cp-1")
			c.shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=1g,mode=700 none "$0"`)
			return func() { c.shell(h, `mount -o remount,size=180m "$0"`) }, func() { c.shell(h, `mount -o remount,size=1g "$0"`) }
		},
	},
	{
		name: "a member loses its peers", alerts: []string{"EtcdpivotWatchLag"},
		stage: func(c *cluster) (fault, cure func()) {
			var h *sandbox.Host
			fault = func() {
				h = c.follower()
				c.must(errors.Join(h.BlockInbound(2380), h.BlockOutbound(2380)))
			}
			return fault, func() {
				c.must(h.Heal())
				c.healthy()
			}
		},
	},
	{
		name: "a member limps on a slow disk", alerts: []string{"EtcdpivotSlowFsync", "EtcdpivotDegraded"},
		// A scrape waits for the slow member's report, and may take no longer than its interval, which is 5 s here.
		scale: gentleScale,
		stage: func(c *cluster) (fault, cure func()) {
			// A member limps only beside peers that are five times as fast, which a busy machine's disk may not be.
			for _, peer := range []string{"cp-1", "cp-3"} {
				c.shell(c.Host(peer), `mkdir -p "$0"; mount -t tmpfs -o size=1g,mode=700 none "$0"`)
			}
			d, err := disk.Mount(c.Sandbox, c.Host("cp-2").DataDir())
			c.must(err)
			fault = func() {
				c.keepWriting()
				c.must(d.SlowDown(120 * time.Millisecond))
				c.says("MemberSlow")
			}
			return fault, func() { c.must(d.SlowDown(0)) }
		},
	},
}

// writeRevisions uses many writers, so that etcd syncs their writes together.
func (c *cluster) writeRevisions(count int) {
	c.t.Helper()
	client, errs := c.etcd(c.leader()), make([]error, 200)
	var writing sync.WaitGroup
	for i := range errs {
		writing.Go(func() {
			for n := i; n < count && errs[i] == nil; n += len(errs) {
				_, errs[i] = client.Put(c.ctx, "/k", "")
			}
		})
	}
	writing.Wait()
	c.must(errors.Join(errs...))
}

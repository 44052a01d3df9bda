package backups

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// choreRest is how long a chore that has failed is left alone.
	choreRest = 5 * time.Minute
	// rebootTime is how long a silent node's copies still count, so that a reboot does not have them all made again.
	rebootTime = 10 * time.Minute
	// handOverLimit is the longest that a host's removal waits for its snapshots to be copied.
	handOverLimit = 30 * time.Minute
)

// chores is the state of the work that the store needs between snapshots. One chore runs at a time.
type chores struct {
	running bool
	// inheriting means that the last chore began while the snapshots of an earlier release had no notes.
	inheriting bool
	// ended is when the last one did, and last is its name. The next is chosen only from a look that shows what it has done.
	ended time.Time
	last  string
	// resting has the chores that have failed lately, by their names.
	resting map[string]failure
	// leaving is when the host was first seen to leave. HandedOver means that no copy of its snapshots was missing at the last look since.
	leaving    time.Time
	handedOver bool
	// confirmed is how many of its snapshots other nodes held when it last recorded that.
	confirmed int
}

type failure struct {
	at  time.Time
	why string
	// copying is set if the chore was a copy.
	copying bool
}

// copyFailure needs the lock.
func (c chores) copyFailure() (why string) {
	for _, f := range c.resting {
		if f.copying && time.Since(f.at) < choreRest {
			why = max(why, f.why)
		}
	}
	return why
}

type chore struct {
	name    string
	copying bool
	do      func(context.Context) error
}

// nextChore returns nil if one is running, or none is needed.
func (k *Keeper) nextChore() *chore {
	d, r := k.Host.State(), k.datedRequest()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.view.shelf.Origin != d.Origin() || k.view.problem != "" || k.view.began.Before(k.chores.ended) {
		return nil
	}
	needed := k.copies(d, r)
	if k.needsTidying(d, r.Options) {
		tidy := backup.Chores{Options: r.Options, Open: k.openOptions(r.Options)}
		if !ownStores(d) {
			tidy.Policy.Keep, tidy.Policy.Window = 0, 0
		}
		if !k.last.Noted {
			tidy.Unnoted = k.last.Location
		}
		needed = slices.Insert(needed, 0, chore{name: "tidy the store", do: func(ctx context.Context) error {
			_, err := isolated(ctx, k.Store, backupLimit, process.Tidy, tidy)
			if err == nil && tidy.Unnoted != "" {
				k.remember(func(last *state.BackupState) { last.Noted = true })
			}
			return err
		}})
	}
	for _, next := range needed {
		// A chore that has had no effect must not run in a loop.
		again := next.name == k.chores.last && time.Since(k.chores.ended) < lookRetry
		if !k.chores.running && !again && time.Since(k.chores.resting[next.name].at) > choreRest {
			k.chores.running, k.chores.inheriting = true, !k.last.Noted && k.last.Location != ""
			return &next
		}
	}
	return nil
}

func (k *Keeper) runChore(ctx context.Context, c *chore) {
	err := c.do(ctx)
	k.mu.Lock()
	defer k.stirred.Notify()
	defer k.mu.Unlock()
	k.chores.running, k.chores.ended, k.chores.last = false, time.Now(), c.name
	// A snapshot that has been deleted since it was listed needs no copy.
	if err == nil || fail.Stale.Is(err) || ctx.Err() != nil {
		return
	}
	klog.ErrorS(err, "Cannot "+c.name)
	resting := map[string]failure{c.name: {time.Now(), fmt.Sprintf("it cannot %s: %v", c.name, err), c.copying}}
	for name, f := range k.chores.resting {
		if name != c.name && time.Since(f.at) < choreRest {
			resting[name] = f
		}
	}
	k.chores.resting = resting
}

// union is the cluster's own snapshots in this host's store and in those listings. It needs the lock.
func (k *Keeper) union(o backup.Options, others []catalog.Listing) catalog.Catalog {
	mine := []catalog.Listing{{Files: k.view.Files}, {Host: k.Host.Name(), Files: k.view.Files}}
	return catalog.Read(o.Origin, fault.Now().Add(o.ClockOffset), append(mine, others...)...).Of(o.Origin.Lineage)
}

// needsTidying needs the lock. A snapshot has no note yet while it is being saved.
func (k *Keeper) needsTidying(d state.ClusterState, o backup.Options) bool {
	saving := k.last.Running
	for _, p := range k.peers {
		saving = saving || p.backup.Running && time.Since(p.heard) < lookInterval
	}
	unread := func(s catalog.Snapshot) bool { return s.Format <= catalog.Format && (s.Suspect || s.Reason == "") }
	switch {
	case !k.last.Noted && k.last.Location != "":
		return true
	case saving:
		return false
	case slices.ContainsFunc(k.view.catalog.Snapshots, unread):
		return true
	}
	return ownStores(d) && len(k.union(o, o.Elsewhere).Surplus(o.Policy).Files()) > 0
}

// copies returns those that fall to this host, and notes whether a host that leaves must wait for others. It needs the lock.
func (k *Keeper) copies(d state.ClusterState, r process.BackupRequest) (mine []chore) {
	self, o := k.Host.Name(), r.Options
	all := k.union(o, k.listings(rebootTime))
	kept := all.Without(all.Surplus(o.Policy))
	var staying []string
	for _, n := range d.Config.Nodes {
		staying = append(staying, n.Name)
	}
	missing := kept.Copies(staying, k.takers(d))
	for _, c := range missing {
		from := slices.IndexFunc(o.Elsewhere, func(l catalog.Listing) bool { return slices.Contains(c.Snapshot.Holders, l.Host) })
		if c.To != self || from < 0 {
			continue
		}
		request := process.CopyRequest{BackupRequest: r, Name: c.Snapshot.Name, From: k.peers[o.Elsewhere[from].Host].address, Listing: o.Elsewhere[from]}
		mine = append(mine, chore{"copy " + c.Snapshot.Name, true, func(ctx context.Context) error {
			k.awaitTrimming(ctx)
			_, err := isolated(ctx, k.Store, backupLimit, process.Copy, request)
			return err
		}})
	}
	if d.Wants(self) {
		k.chores.leaving, k.chores.handedOver = time.Time{}, false
		return mine
	}
	k.chores.leaving = cmp.Or(k.chores.leaving, time.Now())
	k.chores.handedOver = !slices.ContainsFunc(missing, func(c catalog.Copy) bool { return slices.Contains(c.Snapshot.Holders, self) })
	if confirm := k.confirmCopies(d, k.union(o, o.Elsewhere)); k.chores.handedOver && confirm != nil {
		if _, failed := k.chores.resting[confirm.name]; !failed {
			k.chores.handedOver, mine = false, append(mine, *confirm)
		}
	}
	return mine
}

// ownStores reports whether each node may have a store of its own. A shared one needs no copies, and only a saver prunes it.
func ownStores(d state.ClusterState) bool {
	return d.Config.Backup.Dir() != "" && !d.Config.Backup.Continuous.Enabled
}

// takers lists the nodes that can store a copy. The leader comes last, because its disk is on the path of every write.
func (k *Keeper) takers(d state.ClusterState) (takers []string) {
	if !ownStores(d) {
		return nil
	}
	var leader []string
	for _, n := range d.Config.Nodes {
		p := k.peers[n.Name]
		if n.Name == k.Host.Name() {
			p.leader = k.leads()
		} else if !p.listed || time.Since(p.heard) > evidenceLife || p.backup.CopyFailure != "" {
			continue
		}
		if p.leader {
			leader = append(leader, n.Name)
		} else {
			takers = append(takers, n.Name)
		}
	}
	return append(takers, leader...)
}

// confirmCopies records which of a leaving host's snapshots another machine has, so that uninstall may erase them. It returns
// nil if that has been done. Equal listings prove nothing, since the nodes may share the directory.
func (k *Keeper) confirmCopies(d state.ClusterState, own catalog.Catalog) *chore {
	var held []catalog.Snapshot
	for _, s := range own.Snapshots {
		if s.Here() && slices.ContainsFunc(s.Holders, d.Wants) {
			held = append(held, s)
		}
	}
	if !ownStores(d) || len(held) == 0 || k.chores.confirmed == len(held) {
		return nil
	}
	return &chore{name: "confirm the copies of its snapshots", do: func(ctx context.Context) error {
		separate, err := k.separateNodes(ctx, d.Config.Backup.Dir())
		var copied []string
		for _, s := range held {
			// One node that shares the directory would lose its copy too.
			shared := slices.ContainsFunc(s.Holders, func(host string) bool { return d.Wants(host) && !slices.Contains(separate, host) })
			if !shared {
				copied = append(copied, s.Name)
			}
		}
		k.remember(func(last *state.BackupState) { last.Copied, k.chores.confirmed = copied, len(held) })
		return err
	}}
}

package restore

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// This file makes sure that a rescue takes the right data: of this cluster, and the newest that was asked for.

// openForRestore opens the source, and refuses the wrong one. On a founding host, o has no cluster.
func openForRestore(ctx context.Context, c *admin.Cluster, opts Options, o view.Observation) (_ *snapshot.Snapshot, err error) {
	// A real restore keeps no room for the member that it replaces, so that a nearly full disk cannot stop it.
	if opts.DryRun {
		opts.Open.Neighbours, opts.Open.Quota = snapshots.LocalNeighbours(c.Target)
	}
	var snapshot *snapshot.Snapshot
	if opts.From == "" {
		snapshot, err = openPoint(ctx, c, opts.Source, o)
	} else if snapshot, err = snapshots.OpenLocation(ctx, c.Target, opts.From, opts.Open); err == nil {
		err = checkOrigin(c, snapshot, o.State.Origin(), opts.Store, func() []api.ID { return family(ctx, c, o) })
	}
	if err != nil {
		if snapshot != nil {
			_ = snapshot.Close()
		}
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	opts.Verified(snapshot)
	return snapshot, nil
}

// openPoint may return a snapshot beside the reason for refusing it.
func openPoint(ctx context.Context, c *admin.Cluster, source snapshots.Source, o view.Observation) (*snapshot.Snapshot, error) {
	s := snapshots.StoresOf(ctx, c, o, source.Store)
	defer s.Close()
	history, err := s.History(ctx, true)
	if err != nil {
		return nil, err
	}
	snapshot, err := snapshots.OpenAt(ctx, c.Target, history, source)
	if err != nil {
		return nil, err
	}
	live := o.State.Origin()
	if history.Chosen != 0 {
		// The user has named a cluster, and so its past too.
		live, source.Store.Cluster = state.Origin{Cluster: history.Name, Lineage: history.Chosen}, ""
	}
	if err := checkOrigin(c, snapshot, live, source.Store, func() []api.ID { return history.Family(live.Lineage) }); err != nil {
		return snapshot, err
	}
	if live.Lineage == 0 || live.Lineage != o.State.Cluster.Lineage || !catalog.SameCluster(history.Name, live.Cluster) {
		return snapshot, nil
	}
	return snapshot, checkNothingNewer(ctx, c, snapshot, source.Point, o, s.Unlisted)
}

// family returns the clusters that the running one's data has come from, as far as its backups say.
func family(ctx context.Context, c *admin.Cluster, o view.Observation) []api.ID {
	own, err := backupsOf(ctx, c, o, "")
	if err != nil {
		return nil
	}
	return own.Family(o.State.Cluster.Lineage)
}

// backupsOf lists what can be reached of a store, by default the nodes'. It gives up soon, because a rescue must not wait for them.
func backupsOf(ctx context.Context, c *admin.Cluster, o view.Observation, store string) (catalog.Catalog, error) {
	s := snapshots.StoresOf(ctx, c, o, snapshots.StoreOptions{Store: store})
	defer s.Close()
	ctx, cancel := context.WithTimeout(ctx, snapshots.ListTimeout)
	defer cancel()
	all, err := s.Browse(ctx)
	if err != nil {
		return catalog.Catalog{}, err
	}
	return all[0].Catalog, nil
}

// jobBackups returns the cluster's snapshots in the CronJob's bucket. Its volume, if it has one instead, is out of reach.
func jobBackups(ctx context.Context, c *admin.Cluster, o view.Observation) catalog.Catalog {
	cfg := o.State.Config.Backup
	if where, _ := api.ParseStore(cfg.CronJob.Store); where.Bucket == "" || cfg.CronJob.Store == cfg.Store {
		return catalog.Catalog{}
	}
	backups, err := backupsOf(ctx, c, o, cfg.CronJob.Store)
	if err != nil {
		c.Report.Warn(fmt.Sprintf("the CronJob's snapshots may be newer, and cannot be read: %v", err))
	}
	return backups.Of(o.State.Cluster.Lineage).WithoutArchive()
}

// checkOrigin refuses to replace a running cluster with another's data, unless the user has named that other one.
func checkOrigin(c *admin.Cluster, s *snapshot.Snapshot, live state.Origin, named snapshots.StoreOptions, family func() []api.ID) error {
	theirs, sameName := s.Origin, s.Cluster == "" || catalog.SameCluster(s.Cluster, live.Cluster)
	byID := named.ID() != 0 && (named.ID() == theirs.Lineage || named.ID() == theirs.ID)
	byName := catalog.SameCluster(named.Cluster, cmp.Or(s.Cluster, named.Cluster))
	switch {
	case named.Cluster != "" && !byID && !byName:
		return fail.Unsafe.Errorf("--cluster names %s, and the snapshot is of %s", named.Cluster, describeOrigin(s))
	case byID || named.Cluster != "" && !sameName || theirs.Lineage != 0 && theirs.Lineage == live.Lineage:
	case live.Lineage == 0 && !sameName:
		c.Report.Warn(fmt.Sprintf("the snapshot is of cluster %s, and this is %s.", s.Cluster, live.Cluster))
	case live.Lineage == 0:
	case theirs.Lineage == 0 && sameName:
		c.Report.Warn("the snapshot does not say which cluster it is of, because an earlier release or another etcd wrote it.")
	case !slices.Contains(family(), theirs.Lineage):
		flag := s.Cluster
		if sameName {
			flag = theirs.Lineage.String()
		}
		return fail.Unsafe.Errorf("the snapshot is of another cluster, %s, and this is %s, founded as %s; to replace this cluster's data with it all the same, pass --cluster %s",
			describeOrigin(s), live.Cluster, live.Lineage, flag)
	}
	return nil
}

func describeOrigin(s *snapshot.Snapshot) string {
	if s.Origin.Lineage == 0 {
		return s.Cluster + " by its file's name"
	}
	return fmt.Sprintf("%s, founded as %s", s.Cluster, s.Origin.Lineage)
}

// checkNothingNewer refuses a backup if another source is known to have data that is closer to the point.
func checkNothingNewer(ctx context.Context, c *admin.Cluster, s *snapshot.Snapshot, point catalog.Point, o view.Observation, unlisted []view.Host) error {
	insist := "--from " + s.Location
	if s.Replayed != nil {
		insist = fmt.Sprint("--revision ", s.Revision)
	}
	// With a quorum the user is rolling the cluster back, and so has asked to drop its newer writes.
	if point == (catalog.Point{}) && !o.Quorum {
		for answer := range agentapi.AskAll(ctx, c.Agents.Client, remote.Answering(o), agentapi.Locate, rpc.None{}) {
			if at := answer.Reply; at.Problem == "" && at.Revision > s.Revision {
				return fail.Unsafe.Errorf(`%s has revision %d, and the newest backup only %d; keep those writes with "etcdpivot recover", or drop them with %s`,
					at.Host, at.Revision, s.Revision, insist)
			}
		}
	}
	if route, err := jobBackups(ctx, c, o).RouteTo(point); err == nil && route.Snapshot.Origin.Timeline >= s.Origin.Timeline && route.Snapshot.Revision > s.Revision {
		return fail.Unsafe.Errorf("the CronJob has a newer snapshot; restore that one with --from %s, or do without it with %s", route.Snapshot.Location, insist)
	}
	if point == (catalog.Point{}) && s.Origin.Lineage != 0 && !s.Origin.SameHistory(o.State.Origin()) {
		c.Report.Warn("the newest backup is from before the cluster was last restored or reverted.")
	}
	for _, h := range unlisted {
		theirs, _ := catalog.ParseName(path.Base(h.Report.Backup.Location))
		if s.Replayed == nil && theirs.Taken.After(s.Taken) && (point.Time.IsZero() || theirs.Taken.Before(point.Time)) {
			return fail.Unsafe.Errorf("%s has the newer snapshot %s, and has not listed its store; restore that one there with --from, or do without it with %s",
				h.Name, h.Report.Backup.Location, insist)
		}
	}
	return nil
}

// checkNoNewerBackup refuses a recovery from a log that lacks writes which the backups have.
func checkNoNewerBackup(ctx context.Context, c *admin.Cluster, p Plan) error {
	d := p.Before.State
	at := p.Positions[slices.IndexFunc(p.Positions, func(at state.Position) bool { return at.Host == p.Restore.Host })]
	backups, err := backupsOf(ctx, c, p.Before, "")
	if at.Revision == 0 {
		err = fmt.Errorf("%s does not say which revision it has", at.Host)
	}
	if err != nil {
		c.Report.Warn(fmt.Sprintf("the backups may hold newer writes, and cannot be compared: %v", err))
		return nil
	}
	for _, end := range []catalog.End{backups.Of(d.Cluster.Lineage).End(), jobBackups(ctx, c, p.Before).End()} {
		if end.Origin.Timeline >= d.Timeline && end.Tip.Revision > at.HighestRevision() {
			return fail.Unsafe.Errorf(`nothing was changed: the backups reach revision %d, of %s, and %s at most %d; keep those writes with "etcdpivot restore --at latest", or drop them with --ignore-backups`,
				end.Tip.Revision, end.Time.Format(time.RFC3339), at.Host, at.HighestRevision())
		}
	}
	return nil
}

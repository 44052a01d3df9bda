package snapshots

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
)

// List returns the sound snapshots in a store and on the nodes, oldest first. Those of other clusters with the
// bundle's name come before its own, so that the last is the one that "--at latest" starts from.
func List(ctx context.Context, t admin.Target, opts StoreOptions) ([]catalog.Snapshot, error) {
	s, err := findStores(ctx, t, opts)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	all, err := s.Browse(ctx)
	listed := []catalog.Snapshot{}
	for _, found := range all {
		listed = append(listed, s.list(found)...)
	}
	if err == nil && len(listed) == 0 {
		t.Report.Progress(s.whyEmpty())
	}
	if len(all) > 1 {
		slices.SortStableFunc(listed, func(a, b catalog.Snapshot) int { return a.Taken.Compare(b.Taken) })
	}
	return listed, err
}

func (s *Stores) list(found Shelved) []catalog.Snapshot {
	snapshots := found.WithSpans()
	if found.Chosen != 0 {
		history, _ := found.HistoryOf(found.Chosen)
		snapshots = history.WithSpans()
	} else if own := s.shelf.Origin; own.Lineage != 0 && own.Cluster == found.Name {
		history, others := found.HistoryOf(own.Lineage)
		snapshots = append(found.Without(history).WithSpans(), history.WithSpans()...)
		if len(history.Snapshots) > 0 {
			s.warnOfOthers(others)
		}
	}
	return slices.DeleteFunc(snapshots, func(snapshot catalog.Snapshot) bool {
		if snapshot.Misdated {
			warnOfMisdated(s.Target, snapshot.Address())
		}
		if snapshot.Damaged {
			s.Report.Warn(snapshot.Address() + " is damaged, and is left out. Check the store's disk.")
		}
		return snapshot.Damaged
	})
}

func warnOfMisdated(t admin.Target, location string) {
	t.Report.Warn(location + " is dated in the future. Check this host's clock; if that is right, rename or delete the snapshot.")
}

package catalog

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Lineage sums up the snapshots of one of the clusters that have shared a name.
type Lineage struct {
	// ID is 0 for the snapshots that do not say whose they are.
	ID     api.ID
	Count  int
	Newest Snapshot
}

// String describes it, and says how a command chooses it.
func (l Lineage) String() string {
	count := fmt.Sprint(l.Count, " snapshots")
	if l.Count == 1 {
		count = "1 snapshot"
	}
	newest := l.Newest.Taken.Format(time.RFC3339)
	if l.ID == 0 {
		return fmt.Sprintf("%s of an unknown cluster named %s, up to %s (choose with --from)", count, l.Newest.Cluster, newest)
	}
	return fmt.Sprintf("%s of the cluster %s that was founded as %s, up to %s (choose with --cluster %[3]s)", count, l.Newest.Cluster, l.ID, newest)
}

// Lineages lists the clusters that the catalog has snapshots of.
func (c Catalog) Lineages() (all []Lineage) {
	for _, s := range c.Snapshots {
		i := slices.IndexFunc(all, func(l Lineage) bool { return l.ID == s.Origin.Lineage })
		if i < 0 {
			i, all = len(all), append(all, Lineage{ID: s.Origin.Lineage})
		}
		all[i].Count, all[i].Newest = all[i].Count+1, s
	}
	return all
}

// LineageOf returns the lineage that has had that ID, or 0.
func (c Catalog) LineageOf(id api.ID) api.ID {
	for _, s := range c.Snapshots {
		if s.Origin.Lineage == id || s.Origin.ID == id {
			return s.Origin.Lineage
		}
	}
	return 0
}

// Family returns a lineage, and those that its data has come from.
func (c Catalog) Family(lineage api.ID) []api.ID {
	family := []api.ID{lineage}
	for i := 0; i < len(family); i++ {
		for _, s := range c.Snapshots {
			if o := s.Origin; o.Lineage == family[i] && o.Parent != 0 && !slices.Contains(family, o.Parent) {
				family = append(family, o.Parent)
			}
		}
	}
	return family
}

// HistoryOf narrows the catalog to a lineage, and to what came before it. It also returns the other clusters, whose data
// may be what a user is looking for. A cluster that was rebuilt from another's backup has that one's past, but not its future.
func (c Catalog) HistoryOf(lineage api.ID) (history Catalog, others []Lineage) {
	own, family := c.Of(lineage), c.Family(lineage)
	for _, l := range c.Lineages() {
		switch {
		case slices.Contains(family, l.ID):
		case l.ID == 0 && len(own.Snapshots) > 0 && l.Newest.Revision <= own.End().Tip.Revision:
			// Revisions only rise, so these may be the cluster's own, from before its snapshots said so.
			family = append(family, 0)
		default:
			others = append(others, l)
		}
	}
	return c.where(func(o state.Origin, at time.Time) bool {
		// A snapshot that was copied into the store may be of any time. Its content is checked when it is opened.
		predates := o.Lineage == 0 || len(own.Snapshots) > 0 && at.Before(own.Snapshots[0].Taken)
		return o.Lineage == lineage || slices.Contains(family, o.Lineage) && predates
	}), others
}

// Heir returns the one lineage whose history has all the others.
func (c Catalog) Heir() (lineage api.ID, found bool) {
	for _, l := range slices.Backward(c.Lineages()) {
		if _, others := c.HistoryOf(l.ID); len(others) == 0 {
			return l.ID, true
		}
	}
	return 0, false
}

package host

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// migrates reports whether the host's member is one that stock etcd has run, or is about to.
func (f Facts) migrates() bool {
	m, listed := f.State.Migration.MemberOn(f.Name)
	removed := f.Quorum != nil && !slices.ContainsFunc(f.Quorum.Members, func(other state.Member) bool { return other.ID == m.ID })
	return /* guard: migrating-host */ listed && !removed && !f.Superseded() && (f.Record.MemberID == 0 || /* guard: migrated-before */ f.Record.MemberID == m.ID)
}

// decideMigrating starts the member or does nothing. It never sets data aside, which a failed trial must be able to hand back.
func (f Facts) decideMigrating() Verdict {
	m, _ := f.State.Migration.MemberOn(f.Name)
	switch {
	case f.Dir.State == Empty:
		return Verdict{Refuse, problem.StockDataMissing.New("%s is empty, and should hold member %s", f.Dir.Path, m.ID)}
	case f.Dir.State == Corrupt:
		return Verdict{Refuse, problem.StockDataDamaged.New("the data in %s is damaged (%s)", f.Dir.Path, f.Dir.Problem)}
	case f.Dir.Cluster != f.State.Cluster.ID || f.Dir.Member != m.ID:
		return verdict(Refuse, "%s holds member %s of cluster %s, and %s is member %s of %s; use this host's own bundle and data", f.Dir.Path, f.Dir.Member, f.Dir.Cluster, f.Name, m.ID, f.State.Cluster.ID)
	}
	return verdict(Start, "the data is that of this host's stock member")
}

package host

import (
	"net/netip"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Admits reports whether the host takes d as its cluster state.
// The record counts too, since a host that has lost its cluster state still finds its cluster there.
func (f Facts) Admits(d state.ClusterState) bool {
	return d.Newer(f.State) && f.Record.Admits(d.Cluster)
}

// Superseded reports whether a restore has replaced the cluster of the host's member, or that cluster has yielded. The member must never serve again.
func (f Facts) Superseded() bool {
	return f.Record.Cluster.Generation < f.State.Cluster.Generation || f.Yields()
}

// HideSuperseded leaves a member that a restore has replaced out of the host's report, so that it counts for nothing in the new cluster.
func (f Facts) HideSuperseded(r *state.Report) {
	if /* guard: superseded-member */ f.Superseded() {
		r.Member, r.MemberID = nil, 0
	}
}

// ReplacedBy reports that a leader has observed the restore that replaces its cluster, and must adopt that state itself.
// No step would bring it: the old cluster takes none, and the hosts that its leader polls do not announce themselves.
func (f Facts) ReplacedBy(observed state.ClusterState) bool {
	return /* guard: leader-sees-restore */ f.State.Cluster.Generation < observed.Cluster.Generation || observed.Displaces(f.State)
}

// AdmitStep refuses a step of another cluster or of a deposed leader. It takes the latest fence that
// the host has heard of and its member's raft term, and returns the fence to remember.
func (f Facts) AdmitStep(latest state.Fence, term uint64, step state.Fence) (state.Fence, error) {
	if latest.Cluster != f.State.Cluster {
		latest = state.Fence{Cluster: f.State.Cluster}
	}
	// A restored cluster counts its terms anew, so those of a member that it replaces mean nothing.
	if f.Record.Cluster == latest.Cluster {
		latest.Term = max(latest.Term, term)
	}
	if err := latest.Admit(step); err != nil {
		return latest, err
	}
	return step, nil
}

// RestoreFacts are what the host of a restore's first member knows about its own fitness.
type RestoreFacts struct {
	// Staged means that the restore's snapshot is on the host's disk.
	Staged bool
	// HasQuorum means that the host's member has just proved itself current.
	HasQuorum bool
	// Address is the one that the host takes under the restore's config, unless AddressErr says why it has none.
	Address    netip.Addr
	AddressErr error
}

// AdmitRestore says whether the host takes part in the restore that d begins. It returns true if this host is
// to run the first member and has yet to commit to that, which is the last moment at which a restore can be refused.
func (f Facts) AdmitRestore(d state.ClusterState, own RestoreFacts) (commits bool, err error) {
	switch r := d.Restore; {
	case r == nil || !f.State.Cluster.Follows(d.Cluster):
		return false, problem.OtherRestore.New("%s follows another restore", f.Name)
	case f.State.Cluster == d.Cluster || r.Host != f.Name:
		return false, nil
	case r.Digest != "" && !own.Staged:
		return false, problem.NotStaged.New("the snapshot is no longer staged on %s, and nothing was changed", f.Name)
	case r.Digest == "" && own.HasQuorum:
		return false, fail.Unsafe.Errorf("the quorum has come back, and nothing was changed")
	case own.AddressErr != nil:
		return false, fail.Unsafe.Errorf("nothing was changed, for %s cannot start the new cluster: %w", f.Name, own.AddressErr)
	case own.Address != r.Address:
		return false, fail.Unsafe.Errorf("nothing was changed, for %s takes part as %s, not as %s; name that address", f.Name, own.Address, r.Address)
	case !f.Admits(d):
		return false, fail.Unsafe.Errorf("nothing was changed, for %s has been a member of cluster %s", f.Name, f.Record.Cluster.ID)
	}
	return true, nil
}

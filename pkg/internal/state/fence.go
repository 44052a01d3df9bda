package state

import "github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"

// Fence is a fencing token that identifies the leader that decided a step. It is needed because a deposed leader may still act.
type Fence struct {
	Cluster Identity `json:"cluster"`
	Term    uint64   `json:"term"`
}

// Admit refuses a step from another cluster, or from an earlier term than f's.
func (f Fence) Admit(step Fence) error {
	switch {
	case !f.Cluster.Follows(step.Cluster):
		return fail.Stale.Errorf("the host belongs to cluster %s, not %s", f.Cluster.ID, step.Cluster.ID)
	case f.Cluster == step.Cluster && /* guard: earlier-term */ step.Term < f.Term:
		return fail.Stale.Errorf("the step was decided in term %d, and the cluster is in term %d", step.Term, f.Term)
	}
	return nil
}

// Fenced is a step's argument with its fence.
type Fenced[T any] struct {
	Fence Fence `json:"fence"`
	Value T     `json:"value"`
}

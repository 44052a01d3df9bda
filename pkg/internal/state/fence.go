package state

import "github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"

// Fence says which leader decided a step. Leadership is no lock: a deposed leader may still act.
type Fence struct {
	Cluster Identity `json:"cluster"`
	Term    uint64   `json:"term"`
}

// Admit refuses a step of another cluster, or of an earlier leader than the latest that f has heard of.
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

package plan

import "github.com/etcdpivot/etcdpivot/pkg/internal/fail"

// Fence says which leader decided a step. Leadership is no lock: a deposed leader may still act.
type Fence struct {
	Cluster Identity `json:"cluster"`
	Term    uint64   `json:"term"`
}

// Fence returns the fence of the steps that are decided on this observation.
func (o Observation) Fence() Fence { return Fence{o.Desired.Cluster, o.Term} }

// Admit refuses a step of another cluster, or of an earlier leader than the latest that f has heard of.
func (f Fence) Admit(step Fence) error {
	switch {
	case !f.Cluster.Follows(step.Cluster):
		return fail.Stale.Errorf("the host belongs to cluster %s, not %s", f.Cluster.ID, step.Cluster.ID)
	case f.Cluster == step.Cluster && step.Term < f.Term:
		return fail.Stale.Errorf("the step was decided in term %d, and the cluster is in term %d", step.Term, f.Term)
	}
	return nil
}

package state

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Origin says whose data a backup holds. Its zero value means that the backup does not say.
type Origin struct {
	// Cluster is the name, which two clusters may share.
	Cluster string `json:"cluster,omitempty"`
	// Lineage is the ID that the cluster was founded with. ID changes with each restore, and Timeline with each revert.
	Lineage  api.ID `json:"lineage,omitempty"`
	ID       api.ID `json:"clusterID,omitempty"`
	Timeline int    `json:"timeline,omitempty"`
	// Parent is the lineage of the other cluster whose backup this one was restored from, if it was.
	Parent api.ID `json:"parent,omitempty"`
}

// Origin returns that of a backup that is taken now. Only the database knows its parent.
func (d ClusterState) Origin() Origin {
	return Origin{Cluster: d.Config.Name, Lineage: d.Cluster.Lineage, ID: d.Cluster.ID, Timeline: d.Timeline}
}

// SameHistory reports whether a revision means the same data in both.
func (o Origin) SameHistory(other Origin) bool {
	return o.ID == other.ID && o.Timeline == other.Timeline
}

// Tip is a revision, with a hash of its first record. A reverted cluster reaches the same revisions again, with other records.
type Tip struct {
	Revision int64 `json:"revision"`
	// Sum is 0 if it is not known.
	Sum uint64 `json:"sum,omitempty"`
}

// Fork says that a store holds writes of the cluster that the cluster itself no longer has.
type Fork struct {
	// Of is the timeline that was compared with the store, and Next is later than any in the store.
	Of   int `json:"of"`
	Next int `json:"next"`
	// Revision and Time are those of the last write that the store holds.
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
}

package state

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Restore describes the first member of a restored cluster. It is in the cluster state from the fencing until that cluster runs.
type Restore struct {
	Host    string     `json:"host"`
	Address netip.Addr `json:"address"`
	Token   string     `json:"token"`
	// Digest identifies the snapshot that is staged on the host. If it is empty, the host's own data is restored.
	Digest string `json:"digest,omitempty"`
	// Revision is the lowest revision that the new cluster may start at.
	Revision int64 `json:"revision"`
	// The restored member starts only once Need of the hosts in Fence have stopped their old members.
	Fence []string `json:"fence"`
	Need  int      `json:"need"`
}

// Fenced reports whether the hosts that have stopped leave the old cluster no quorum.
func (s *Restore) Fenced(stopped []string) bool {
	running := slices.DeleteFunc(slices.Clone(s.Fence), func(name string) bool { return slices.Contains(stopped, name) })
	return len(s.Fence)-len(running) >= s.Need
}

// Progress is how far a member has applied its log. It is zero if that is unknown.
type Progress struct {
	Revision int64  `json:"revision,omitempty"`
	Applied  uint64 `json:"applied,omitempty"`
}

// HighestRevision takes each entry that has yet to be applied for a write.
func (p Position) HighestRevision() int64 { return p.Revision + int64(p.Index-min(p.Applied, p.Index)) }

// Position is how far a host's log goes.
type Position struct {
	Host       string `json:"host"`
	Generation int    `json:"generation"`
	Term       uint64 `json:"term"`
	Index      uint64 `json:"index"`
	// Committed may lag: entries after it can have been acknowledged.
	Committed uint64 `json:"committed"`
	Progress
	// Problem says why the host has no log to recover from.
	Problem string `json:"problem,omitempty"`
	// Obstacle is a problem that an operator can fix, such as a full disk. Index is 0 if it prevents reading the log.
	Obstacle string `json:"obstacle,omitempty"`
}

// Restored returns the cluster state of the restored cluster. The config, the revocations and the cordon carry over.
//
// The generation is based on the clock, so that two recoveries that never heard of each other are still ordered.
func (d ClusterState) Restored(restore Restore, id api.ID, now time.Time) ClusterState {
	d.Replaced = append(slices.Clip(d.Replaced), d.Cluster)
	d.Cluster = Identity{Lineage: d.Cluster.Lineage, Generation: max(d.Cluster.Generation+1, int(now.Unix())), ID: id}
	// The new cluster's raft terms start over.
	d.Term, d.Version, d.Restore, d.Defrag, d.MayPause, d.Migration = 0, d.Version+1, &restore, nil, false, nil
	// Whoever restores has decided whose data is right.
	d.Differences = d.Differences.Without(func(found Difference) bool { return !found.Outvoted })
	d.Cordon, d.Provisional, d.Level = d.cordonAfter(restore.Host), false, d.LevelNeeded()
	return d
}

// Ancestor returns the cluster of that ID, if it is this one or one that a restore has replaced.
func (d ClusterState) Ancestor(id api.ID) (Identity, bool) {
	for _, known := range append(slices.Clip(d.Replaced), d.Cluster) {
		if known.ID == id && known.Known() {
			return known, true
		}
	}
	return Identity{}, false
}

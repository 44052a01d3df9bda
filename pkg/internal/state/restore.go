package state

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Restore says where a restored cluster begins. It is in the cluster state from the fence until that cluster runs.
type Restore struct {
	Host    string     `json:"host"`
	Address netip.Addr `json:"address"`
	Token   string     `json:"token"`
	// Digest names the snapshot that is staged on the host. Without one the seed is the host's own data.
	Digest string `json:"digest,omitempty"`
	// Revision is the least that the new cluster starts at.
	Revision int64 `json:"revision"`
	// The seed starts only once Need of these hosts have stopped their old members.
	Fence []string `json:"fence"`
	Need  int      `json:"need"`
}

// Fenced reports whether the hosts that have stopped leave the old cluster no quorum.
func (s *Restore) Fenced(stopped []string) bool {
	running := slices.DeleteFunc(slices.Clone(s.Fence), func(name string) bool { return slices.Contains(stopped, name) })
	return len(s.Fence)-len(running) >= s.Need
}

// Position is how far a host's log goes.
type Position struct {
	Host       string `json:"host"`
	Generation int    `json:"generation"`
	Term       uint64 `json:"term"`
	Index      uint64 `json:"index"`
	// Committed may lag: entries after it can have been acknowledged.
	Committed uint64 `json:"committed"`
	// Problem says why the host has no log to go on from.
	Problem string `json:"problem,omitempty"`
	// Obstacle is something that a person can clear, such as a full disk. Index is 0 if it hides the log.
	Obstacle string `json:"obstacle,omitempty"`
}

// Restored is the cluster state of the cluster that grows from the seed. The config and the revocations carry over.
//
// The generation goes by the clock: two recoveries that never heard of each other must still be in order.
func (d ClusterState) Restored(seed Restore, id api.ID, now time.Time) ClusterState {
	d.Replaced = append(slices.Clip(d.Replaced), d.Cluster)
	d.Cluster = Identity{Lineage: d.Cluster.Lineage, Generation: max(d.Cluster.Generation+1, int(now.Unix())), ID: id}
	// Terms begin again.
	d.Term, d.Version, d.Restore, d.Defrag, d.MayPause = 0, d.Version+1, &seed, nil, false
	return d.WithFeaturesListed()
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

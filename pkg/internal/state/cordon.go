package state

import "time"

// Cordon is the lock for taking a host out of service. It is in the cluster state, so it needs no write to etcd and outlasts the leader.
type Cordon struct {
	Host string `json:"host"`
	// Serial tells it from an earlier cordon of the same host.
	Serial uint64 `json:"serial"`
	// Until is by the leader's clock.
	Until time.Time `json:"until"`
	// Rejoins means that a restore has taken the host's vote since the cordon was granted.
	Rejoins bool `json:"rejoins,omitempty"`
}

// Same reports whether both are one grant. A renewal is a new grant.
func (c Cordon) Same(other Cordon) bool {
	return c.Serial == other.Serial && c.Until.Equal(other.Until)
}

// CordonOf returns the serial of the host's cordon, or 0 if it has none.
func (d ClusterState) CordonOf(host string) uint64 {
	if d.Cordon == nil || d.Cordon.Host != host {
		return 0
	}
	return d.Cordon.Serial
}

// cordonAfter returns the cordon that a restore on that host carries over. The planner picks the cordoned host only
// once its cordon has expired or been given back.
func (d ClusterState) cordonAfter(restoreHost string) *Cordon {
	if d.Cordon == nil || d.Cordon.Host == restoreHost {
		return nil
	}
	kept := *d.Cordon
	// A rescue must not raise the level, which would shut out the hosts of the previous release.
	kept.Rejoins = d.Wants(kept.Host) && d.LevelNeeded() >= LevelIntegrity
	return &kept
}

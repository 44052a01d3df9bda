package state

import "time"

// Cordon is the reboot lock. It is in the cluster state, so it needs no write to etcd and outlasts the leader.
type Cordon struct {
	Host string `json:"host"`
	// Serial tells it from an earlier cordon of the same host.
	Serial uint64 `json:"serial"`
	// Until is by the leader's clock.
	Until time.Time `json:"until"`
}

// CordonRequest asks for the reboot lock, or renews it.
type CordonRequest struct {
	Host string        `json:"host"`
	TTL  time.Duration `json:"ttl"`
}

// CordonOf returns the serial of the host's cordon, or 0 if it has none.
func (d ClusterState) CordonOf(host string) uint64 {
	if d.Cordon == nil || d.Cordon.Host != host {
		return 0
	}
	return d.Cordon.Serial
}

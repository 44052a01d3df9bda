package state

import (
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Record is what a host knows about its own member. It is stored outside the data directory, so that an unmounted disk
// does not look like a new host.
type Record struct {
	// Cluster and MemberID identify the member that was last assigned to the host.
	Cluster  Identity `json:"cluster"`
	MemberID api.ID   `json:"memberID"`
	// Address is the one that the host chose, and keeps.
	Address netip.Addr `json:"address,omitzero"`
	// DataDir is the agent's --data-dir, if it has one, so that commands on the host look in the same place.
	DataDir string `json:"dataDir,omitempty"`
	// Etcd is the version that the cluster had last agreed on, such as 3.7. It describes the member's data, and is
	// empty from when that is replaced until the new member has reported one.
	Etcd string `json:"etcd,omitempty"`
	// FoundingToken is set from when it is generated until the first member has its data on disk. Nothing is served in
	// that time, so founding may start over.
	FoundingToken string `json:"foundingToken,omitempty"`
	// Restoring is the ID of the restored cluster whose first member this host last began to build, so that it recognises that data.
	Restoring api.ID `json:"restoring,omitempty"`
	Retired   bool   `json:"retired,omitempty"`
	// Provisional means that the cluster was provisional when the member last ran, and Alone that the member was its only voter.
	Provisional bool `json:"provisional,omitempty"`
	Alone       bool `json:"alone,omitempty"`
	// ServedAt is a time at which the member served clients, at most some minutes before it last did.
	ServedAt time.Time `json:"servedAt,omitzero"`
	// RestoredAt is when the host went over to the last cluster that a restore or a recovery made, by its own clock.
	RestoredAt time.Time `json:"restoredAt,omitzero"`
	// Uncordoned is the cordon that the host gave back while no leader could end it.
	Uncordoned Cordon `json:"uncordoned,omitzero"`
}

// Admits reports whether the host may follow that cluster. A host that has not finished founding its own may follow any,
// and so may one whose cluster could have to yield.
func (r Record) Admits(cluster Identity) bool {
	return /* guard: unserved-founding */ r.FoundingToken != "" || /* guard: unserved-founding */ r.Provisional || r.Cluster.Follows(cluster)
}

// leaseReuse is the minute for which kube-apiserver reuses a lease, and some seconds for a request that waits for a connection.
const leaseReuse = 75 * time.Second

// Succeeding returns r with the time noted, if it takes the host from the cluster of old to a restore of that.
// No member of a restored cluster starts before the old one is fenced, so every old lease was granted by then.
func (r Record) Succeeding(old Record, now time.Time) Record {
	if r.Cluster.Generation > old.Cluster.Generation && (old.Cluster.Known() || r.Restoring == r.Cluster.ID) {
		r.RestoredAt = now
	}
	return r
}

// LeaseReuseLeft returns for how much longer kube-apiserver may use a lease from before the last restore.
func (r Record) LeaseReuseLeft(now time.Time) time.Duration {
	if now.Before(r.RestoredAt) {
		// The clock has been set back, so the time that has passed is unknown.
		return 0
	}
	return max(leaseReuse-now.Sub(r.RestoredAt), 0)
}

// HostStateCopy is a host's state, kept beside its data in case the bundle loses it.
type HostStateCopy struct {
	// Issuer is the key of the bundle that the copy belongs to. A host that is reused for another cluster gets a new key.
	Issuer []byte       `json:"issuer"`
	Record Record       `json:"record"`
	State  ClusterState `json:"desired"`
}

// Pin is what the admin commands remember about the cluster that they first saw.
type Pin struct {
	Lineage api.ID `json:"lineage"`
	// Hosts are the addresses at which the cluster last answered.
	Hosts []PinnedHost `json:"hosts"`
}

// PinnedHost is a host with its address.
type PinnedHost struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
}

// Route is what a gateway remembers of the cluster.
type Route struct {
	Cluster Identity     `json:"cluster"`
	Members []netip.Addr `json:"members"`
	// Provisional means that the cluster may yet yield to another, which the gateway then follows.
	Provisional bool `json:"provisional,omitempty"`
}

// Issued is a certificate for another consumer of etcd.
type Issued struct {
	Name     string    `json:"name"`
	NotAfter time.Time `json:"notAfter"`
	// Certificate is missing from the first release's entries.
	Certificate Certificate `json:"certificate,omitzero"`
}

// PublisherToken is a service account's token, with which a host goes on publishing when its kubeconfig's certificate ends.
type PublisherToken struct {
	// Certificate is the fingerprint of the one that it takes over from.
	Certificate string    `json:"certificate"`
	Token       string    `json:"token"`
	RenewAt     time.Time `json:"renewAt"`
	Expires     time.Time `json:"expires"`
}

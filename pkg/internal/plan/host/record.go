package host

import (
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The functions in this file return the record that a host must have on disk before it acts, so that it knows after a crash what it began.

// RecordFounding is for the action CreateCluster. Each founding draws a new token, from which its IDs follow.
// A cluster that begins from a snapshot is never provisional, because someone has asked for just that.
func (f Facts) RecordFounding(cluster, member api.ID, token string, empty bool) state.Record {
	r := f.Record
	r.Cluster, r.MemberID, r.FoundingToken, r.Provisional = state.Identity{Lineage: cluster, ID: cluster}, member, token, empty
	r.Etcd = ""
	return r
}

// RecordInvitation is for the action Join. It refuses a member ID that the host has had before, whose log is gone.
func (f Facts) RecordInvitation(cluster state.Identity, member api.ID) (state.Record, error) {
	r := f.Record
	if r.MemberID == member {
		return r, fail.Stale.Errorf("%s has run member %s before", f.Name, member)
	}
	r.Cluster, r.MemberID, r.FoundingToken = cluster, member, ""
	r.Provisional, r.Alone, r.ServedAt, r.Etcd = f.State.Provisional, false, time.Time{}, ""
	return r, nil
}

// RecordRestore is for the action StartRestored.
func (f Facts) RecordRestore() state.Record {
	r := f.Record
	r.Restoring = f.State.Cluster.ID
	// A recovery keeps the host's data, and with it the version.
	if f.State.Restore.Digest != "" {
		r.Etcd = ""
	}
	return r
}

// RecordStart is for the action Start. The record changes if the data was just restored, or if only the quorum has vouched for it.
func (f Facts) RecordStart() state.Record {
	r := f.Record
	if !f.recorded() {
		r.Cluster, r.MemberID, r.Provisional = f.State.Cluster, f.Dir.Member, f.State.Provisional
	}
	return r
}

// RecordStarted is for the moment when the member's log is on disk, which ends a founding.
// It fails if the host has heard of another cluster meanwhile, since there would then be two.
func (f Facts) RecordStarted() (state.Record, error) {
	r, pinned := f.Record, f.State.Cluster
	if r.FoundingToken != "" && pinned.Known() && pinned != r.Cluster {
		return r, fmt.Errorf("cluster %s exists already, so this host gives up founding another", pinned.ID)
	}
	r.FoundingToken = ""
	return r, nil
}

// RecordRunning is for a member that runs under the state, or did until the agent last stopped. It may reach the disk later.
func (f Facts) RecordRunning() state.Record {
	r := f.Record
	if r.Cluster == f.State.Cluster {
		r.Provisional = f.State.Provisional
	}
	return r
}

// FirstState returns the cluster state that a founder begins with. Adopting it pins the cluster, which lets clients in.
func (f Facts) FirstState() state.ClusterState {
	d := f.State
	d.Cluster, d.Version, d.Level = f.Record.Cluster, 1, state.CurrentLevel
	d.Provisional, d.Founder = f.Record.Provisional, f.Name
	return d
}

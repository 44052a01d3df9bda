// Package host makes the decisions of one host: whether to found, join, start, restore, set its data aside or wait,
// what to record first, and which states and steps to accept. It is pure, and the agent and the simulator both call it.
package host

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Facts are all that a host's decisions rest on. The fields after Dir come from a survey of the other hosts, or from the operator.
type Facts struct {
	Name   string
	State  state.ClusterState
	Record state.Record
	// ByToken means that the host joined by token, and so never founds a cluster.
	ByToken bool
	// Cold means that the agent has run no member since it started, which it did Waited ago.
	Cold   bool
	Waited time.Duration
	// Claim is the last that the host has heeded, if that was lately.
	Claim state.Claim
	Dir   Data
	// Quorum is nil if no quorum answered. This host's member had no part in it.
	Quorum *Quorum
	// Witness names a host that has a record of a cluster, if one was reached.
	Witness string
	// Answered names the hosts that gave a report, and Absent those whose machine is up and runs no agent of this cluster.
	Answered, Absent []string
	// OtherRuns means that another host runs a member of the cluster. It has done the waiting, or has never been off.
	OtherRuns bool
	// Stopped names the other hosts that follow the same cluster, and run no member.
	Stopped []string
	// Revoked means that another host of the cluster said that this one's bundle is.
	Revoked bool
	// SetAsideLabel names the cluster whose data the operator said to set aside.
	SetAsideLabel api.ID
}

// Quorum is a linearizable read of the membership.
type Quorum struct {
	Members []state.Member
}

// Under returns the facts under a newer cluster state. What hosts said of a cluster proves nothing of the restore that replaces it.
func (f Facts) Under(d state.ClusterState) Facts {
	if d.Cluster.Generation > f.State.Cluster.Generation || d.Displaces(f.State) {
		f.Quorum, f.Stopped, f.OtherRuns = nil, nil, false
	}
	f.State = d
	return f
}

// DataState is what a directory holds.
type DataState string

// The states.
const (
	Empty    DataState = "empty"
	Intact   DataState = "intact"
	Corrupt  DataState = "corrupt"
	Unusable DataState = "unusable" // locked, read-only or full
)

// Data is what was found in a data directory.
type Data struct {
	Path    string
	State   DataState
	Problem string
	// Cluster and Member are zero if they cannot be read.
	Cluster, Member api.ID
	// LacksEntries means that its member has just died because the leader knew it to have more of the log.
	LacksEntries bool
}

// Label is how the operator names this data to have it set aside: by its cluster, if that can be read.
func (c Data) Label() api.ID {
	if c.Cluster == 0 {
		return 0xbad
	}
	return c.Cluster
}

// NeedsSurvey reports whether the other hosts must be asked before Decide is believed.
// A new node does not wait for hosts that may not exist yet, since it only ever joins by invitation.
func (f Facts) NeedsSurvey() bool {
	action := Decide(f).Action
	return action != Retire && (action != Join || f.Name == api.BootstrapName)
}

// SurveyDone reports that no further host's answer can change the verdict.
func (f Facts) SurveyDone() bool {
	return f.Revoked || f.Quorum != nil || f.RestoresHere() && f.fenced()
}

// WithReport returns the facts with what another host has reported added.
func (f Facts) WithReport(r *state.Report) Facts {
	f.Answered = append(slices.Clip(f.Answered), r.Name)
	if r.Name == f.Name || !r.State.Cluster.Known() {
		return f
	}
	if f.Witness = r.Name; r.State.Newer(f.State) {
		f = f.Under(r.State)
	}
	switch {
	case r.State.Cluster != f.State.Cluster:
	case r.Member != nil && r.Member.Fresh:
		f.Quorum = &Quorum{Members: r.Member.Members}
	case r.Member != nil:
		f.OtherRuns = true
	case r.Phase == state.Blocked || r.Phase == state.NoData || r.Phase == state.Retired:
		f.Stopped = append(slices.Clip(f.Stopped), r.Name)
	}
	return f
}

// Removed reports a removal that the host's member will never hear of, because the other members no longer talk to it.
func (f Facts) Removed() bool {
	self := func(m state.Member) bool { return m.ID == f.Record.MemberID }
	return f.Revoked || f.Quorum != nil && !slices.ContainsFunc(f.Quorum.Members, self)
}

// ClusterOf returns the cluster whose data has that ID, if a recovery may go on from it: the record's, the pinned one, or one that it replaced.
func (f Facts) ClusterOf(data api.ID) (state.Identity, bool) {
	if ancestor, known := f.State.Ancestor(data); known {
		return ancestor, true
	}
	return f.Record.Cluster, f.Record.Cluster.ID == data
}

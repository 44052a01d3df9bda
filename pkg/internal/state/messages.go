package state

import (
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// ChangeReply is the result of a change, or of its dry run.
type ChangeReply struct {
	State ClusterState `json:"desired"`
	Steps []string     `json:"steps"`
	// Changed is false if the cluster state was so already.
	Changed bool `json:"changed,omitempty"`
}

// Request is an etcd operation that a client such as etcdctl asked for, and that the planner's steps carry out instead.
type Request struct {
	Action Action `json:"action"`
	Member api.ID `json:"member"`
}

// Action is what a Request asks for.
type Action string

// The actions.
const (
	ActionLead       Action = "Lead"
	ActionRemove     Action = "Remove"
	ActionDefragment Action = "Defragment"
)

// MaintenanceRequest names the member to act on, and the serial of the user's request that this serves, if any.
type MaintenanceRequest struct {
	Member api.ID `json:"member"`
	Serial uint64 `json:"serial,omitempty"`
}

// ReportRequest asks for a report.
type ReportRequest struct {
	// Leading is set by the controller, so that the host knows that a leader is managing it.
	Leading bool        `json:"leading,omitempty"`
	Sender  SenderLevel `json:"understands"`
}

// StatusRequest asks for the status.
type StatusRequest struct {
	// Fresh asks for an observation that begins after the call, instead of a cached one.
	Fresh bool `json:"fresh,omitempty"`
}

// StatusReply is the status, with the lineage that a command pins.
type StatusReply struct {
	api.Status
	Lineage api.ID `json:"lineage,omitempty"`
}

// HoldRequest begins or ends a hold on writes. Timing is the leader's, which determines how long the leadership transfer may take.
type HoldRequest struct {
	Fenced[bool]
	Timing api.Timing `json:"timing,omitempty"`
}

// Consumer is how the previous release sends a Client's connection, or a certificate that was only issued.
type Consumer struct {
	Name string `json:"name"`
	// Issuer is the host that signed its certificate. It is empty if the root did.
	Issuer string `json:"issuer,omitempty"`
	// From is where it is connected from, if it is.
	From netip.Addr `json:"from,omitzero"`
}

// Announcement tells other hosts that the sender's state has changed, and gives its address. Its certificate identifies it.
type Announcement struct {
	Address netip.Addr  `json:"address"`
	Sender  SenderLevel `json:"understands"`
}

// Claim tells whoever has the founder's address that the cluster exists. It holds no more, because that host may have been revoked.
type Claim struct {
	Host      string   `json:"host"`
	Cluster   Identity `json:"cluster"`
	Installed bool     `json:"installed,omitempty"`
}

// RestoreRequest begins a restore or a recovery, with the state of the new cluster.
type RestoreRequest struct {
	ClusterState
	Sender SenderLevel `json:"understands"`
}

// ShareReply confirms that a cluster state is on disk.
type ShareReply struct {
	// Term is that of the host's member afterwards, or 0 if none runs.
	Term uint64 `json:"term"`
}

// Invitation tells an empty host which learner it is, and whom to ask for the membership.
type Invitation struct {
	Member  api.ID     `json:"member"`
	Sponsor netip.Addr `json:"sponsor"`
}

// ProbeReply is what a member tells a gateway.
type ProbeReply struct {
	Epoch       wake.Epoch `json:"epoch"`
	Cluster     Identity   `json:"cluster"`
	Provisional bool       `json:"provisional,omitempty"`
	// Fresh means that the member has just passed the freshness proof.
	Fresh     bool         `json:"fresh"`
	HasLeader bool         `json:"hasLeader"`
	Leads     bool         `json:"leads"`
	Members   []netip.Addr `json:"members"`
	Timing    api.Timing   `json:"timing,omitempty"`
	Slow      bool         `json:"limps,omitempty"`
	// ProvedAgo is the time since a proof last passed. Under a slow leader, one can take longer than a probe waits.
	ProvedAgo time.Duration `json:"provedAgo,omitempty"`
}

// Pace is how long a member has recently waited for what a write needs. Members compare theirs to find one that is slow.
type Pace struct {
	// Log is an fsync of the WAL, and Database a commit of the database.
	Log      Latency `json:"log,omitzero"`
	Database Latency `json:"database,omitzero"`
	// Links is the round trip to the nearest members that make a quorum with it.
	Links Latency `json:"links,omitzero"`
}

// Latency is the lower and the upper quartile of recent samples. It is zero if there are too few.
type Latency struct {
	Low  time.Duration `json:"low"`
	High time.Duration `json:"high"`
}

// Fence is a fencing token that identifies the leader that decided a step. It is needed because a deposed leader may still act.
type Fence struct {
	Cluster Identity `json:"cluster"`
	Term    uint64   `json:"term"`
}

// Admit refuses a step from another cluster, or from an earlier term than f's.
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

// Package wire is the protocol between hosts: what agents, gateways and commands say to each other.
// Hosts of different versions speak it during an upgrade, so it changes only by addition.
package wire

import (
	"net/netip"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
)

// The calls that any host or the administrator may make to an agent.
const (
	Report    rpc.Method[ReportRequest, plan.Report] = "/v1/report"
	Announce  rpc.Method[Announcement, plan.Desired] = "/v1/announce"
	Status    rpc.Method[StatusRequest, StatusReply] = "/v1/status"
	History   rpc.Method[rpc.None, []api.Event]      = "/v1/history"
	Checkup   rpc.Method[rpc.None, []api.Finding]    = "/v1/checkup"
	Usage     rpc.Method[rpc.None, []plan.Holder]    = "/v1/usage"
	Consumers rpc.Method[rpc.None, []Consumer]       = "/v1/consumers"
	// Amend is answered by the leader alone; any other host says NotYet.
	Amend rpc.Once[plan.Change, Amended] = "/v1/amend"
	// Request has the leader take the next step of what a client has asked a member for. The reply says whether that was the last.
	Request rpc.Once[plan.Request, bool] = "/v1/request"
	// Withdraw deletes the published objects, once publishing is off.
	Withdraw rpc.Method[rpc.None, rpc.None] = "/v1/withdraw"
)

// The calls of restore and recover.
const (
	// Stage stores a snapshot under its digest.
	Stage   rpc.Upload                          = "/v1/stage"
	Locate  rpc.Method[rpc.None, plan.Position] = "/v1/locate"
	Refound rpc.Method[plan.Desired, rpc.None]  = "/v1/refound"
)

// The calls of certs. The last two are the administrator's alone.
const (
	Certificates rpc.Method[rpc.None, []pki.Summary] = "/v1/certificates"
	RotateLeaves rpc.Method[rpc.None, rpc.None]      = "/v1/rotate-leaves"
	OfferIssuer  rpc.Method[rpc.None, pki.Offer]     = "/v1/offer-issuer"
	// AcceptIssuer takes the root's certificate for the offered key, in DER.
	AcceptIssuer rpc.Method[[]byte, rpc.None] = "/v1/accept-issuer"
)

// The steps that the leader has an agent carry out.
const (
	Share   rpc.Method[Fenced[plan.Desired], Shared]   = "/v1/share"
	Join    rpc.Method[Fenced[Invitation], rpc.None]   = "/v1/join"
	Hold    rpc.Method[HoldRequest, rpc.None]          = "/v1/hold"
	Drain   rpc.Method[Fenced[api.ID], rpc.None]       = "/v1/drain"
	Publish rpc.Method[Fenced[*plan.Roster], rpc.None] = "/v1/publish"
	Emit    rpc.Method[[]api.Event, rpc.None]          = "/v1/emit"

	Defragment rpc.Method[Fenced[Chore], rpc.None]    = "/v1/defragment"
	Restart    rpc.Method[Fenced[Chore], rpc.None]    = "/v1/restart"
	Switch     rpc.Method[Fenced[Chore], rpc.None]    = "/v1/switch"
	Prepare    rpc.Method[Fenced[rpc.None], rpc.None] = "/v1/prepare"
	// BackUp takes the serial of the rollout that waits for it.
	BackUp rpc.Method[Fenced[uint64], rpc.None] = "/v1/back-up"
)

// Probe is the gateway's call to a member's client port. It is answered once
// the epoch has passed or half a second is up, and at once for epoch 0.
const Probe rpc.Method[wake.Epoch, Standing] = "/etcdpivot/v1/probe"

// Fenced is a step's argument with its fence.
type Fenced[T any] struct {
	Fence plan.Fence `json:"fence"`
	Value T          `json:"value"`
}

// Chore names the member that is meant, and the request that is served, if any.
type Chore struct {
	Member api.ID `json:"member"`
	Serial uint64 `json:"serial,omitempty"`
}

// ReportRequest asks for a report.
type ReportRequest struct {
	// Leading is set by the control loop, so that a host knows it is being looked after.
	Leading bool `json:"leading,omitempty"`
}

// StatusRequest asks for the status.
type StatusRequest struct {
	// Fresh asks for an observation that begins after the call, where a cached one would do otherwise.
	Fresh bool `json:"fresh,omitempty"`
}

// StatusReply is the status, with the lineage that a command pins.
type StatusReply struct {
	api.Status
	Lineage api.ID `json:"lineage,omitempty"`
}

// HoldRequest begins or ends a hold. Timing is the leader's, by which its transfer goes.
type HoldRequest struct {
	Fenced[bool]
	Timing api.Timing `json:"timing,omitempty"`
}

// Consumer is a client of etcd that is connected, or a certificate that was issued for one.
type Consumer struct {
	Name string `json:"name"`
	// Issuer is the host that signed its certificate. It is empty if the root did.
	Issuer string `json:"issuer,omitempty"`
	// From is where it is connected from, if it is.
	From netip.Addr `json:"from,omitzero"`
}

// Announcement says that the sender has changed, and where it is. Its certificate says who it is.
type Announcement struct {
	Address netip.Addr `json:"address"`
}

// Shared confirms that a Desired is on disk.
type Shared struct {
	// Term is that of the host's member afterwards, or 0 if none runs.
	Term uint64 `json:"term"`
}

// Invitation tells an empty host which learner it is, and whom to ask for the membership.
type Invitation struct {
	Member  api.ID     `json:"member"`
	Sponsor netip.Addr `json:"sponsor"`
}

// Amended is the result of a change, or of its dry run.
type Amended struct {
	Desired plan.Desired `json:"desired"`
	Steps   []string     `json:"steps"`
}

// Standing is what a member tells a gateway.
type Standing struct {
	Epoch   wake.Epoch    `json:"epoch"`
	Cluster plan.Identity `json:"cluster"`
	// Fresh means that the member has just passed the freshness proof.
	Fresh     bool         `json:"fresh"`
	HasLeader bool         `json:"hasLeader"`
	Leads     bool         `json:"leads"`
	Members   []netip.Addr `json:"members"`
	Timing    api.Timing   `json:"timing,omitempty"`
}

// Package agentapi is the protocol between hosts: what agents, gateways and commands say to each other.
// Hosts of different versions speak it during an upgrade, so it changes only by addition.
package agentapi

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// The calls that any host or the administrator may make to an agent.
const (
	Report   rpc.Method[state.ReportRequest, state.Report]      = "/v1/report"
	Announce rpc.Method[state.Announcement, state.ClusterState] = "/v1/announce"
	Status   rpc.Method[state.StatusRequest, state.StatusReply] = "/v1/status"
	History  rpc.Method[rpc.None, []api.Event]                  = "/v1/history"
	Checkup  rpc.Method[rpc.None, []api.Finding]                = "/v1/checkup"
	Usage    rpc.Method[rpc.None, []state.PrefixUsage]          = "/v1/usage"
	Clients  rpc.Method[rpc.None, []state.Client]               = "/v2/clients"
	// ListStore lists the host's directory store. ReadStore streams one of its backups, and SeesProbe says whether a file is there.
	ListStore rpc.Long[state.StoreRequest, []state.StoredFile] = "/v2/list-store"
	ReadStore rpc.Method[string, rpc.None]                     = "/v2/read-store"
	SeesProbe rpc.Method[state.StoreProbe, bool]               = "/v2/sees-probe"
	// Change is answered by the leader alone; any other host says NotYet.
	Change rpc.Once[change.Request, state.ChangeReply] = "/v2/amend"
	// Uncordon has a host give that cordon back, while no leader can end it. The reply is false if the host had done so already.
	Uncordon rpc.Method[state.Cordon, bool] = "/v2/uncordon"
	// Request has the leader take the next step of what a client has asked a member for. The reply says whether that was the last.
	Request rpc.Once[state.Request, bool] = "/v1/request"
	// Withdraw deletes the published objects, once publishing is off.
	Withdraw rpc.Method[rpc.None, rpc.None] = "/v1/withdraw"
	// Emit has the publishing host write steps as Events.
	Emit rpc.Method[[]api.Event, rpc.None] = "/v1/emit"
)

// The calls of restore and recover.
const (
	// Stage stores a snapshot under its digest.
	Stage        rpc.Upload                                 = "/v1/stage"
	Locate       rpc.Method[rpc.None, state.Position]       = "/v1/locate"
	BeginRestore rpc.Method[state.RestoreRequest, rpc.None] = "/v2/refound"
)

// The calls of "etcdpivot certs". Only the administrator may make the last three.
const (
	Certificates rpc.Method[rpc.None, []pki.Summary] = "/v1/certificates"
	// Issuer returns the certificates of the host's issuer, in DER.
	Issuer        rpc.Method[rpc.None, [][]byte]          = "/v2/issuer"
	RotateLeaves  rpc.Method[rpc.None, rpc.None]          = "/v1/rotate-leaves"
	RequestIssuer rpc.Method[rpc.None, pki.IssuerRequest] = "/v1/offer-issuer"
	// AcceptIssuer takes the certificate that the root signed for the requested key, in DER.
	AcceptIssuer rpc.Method[[]byte, rpc.None] = "/v1/accept-issuer"
	// Retire hands over replaced credentials that only the administrator knows of.
	Retire rpc.Method[[]state.Retirement, rpc.None] = "/v2/retire"
)

// The calls of a machine that has a token, and is no host yet. Both return the cluster state.
const (
	// Knock has any agent check the token. It changes nothing.
	Knock rpc.Method[state.Applicant, state.ClusterState] = "/v2/knock"
	// Enrol is answered by the leader alone; any other host says NotYet.
	Enrol rpc.Method[state.Applicant, state.ClusterState] = "/v2/enrol"
)

// The calls that are answered without the usual check of the caller.
const (
	// Claim may come from a host that joined by token, which a founder cannot know of.
	Claim rpc.Method[state.Claim, rpc.None] = "/v2/claim"
	// ConfirmRemoval comes from a host that may be revoked, with its last member. It returns the cluster, if that can do without the host's data.
	ConfirmRemoval rpc.Method[api.ID, state.Identity] = "/v2/confirm-removal"
)

// StoreEjectFiles replaces the files that stock etcd will need on the host. Only the administrator may call it.
const StoreEjectFiles rpc.Method[[]state.EjectFile, rpc.None] = "/v2/eject-files"

// The steps that the leader has an agent carry out.
const (
	ShareState rpc.Method[state.Fenced[state.ClusterState], state.ShareReply] = "/v2/share"
	Join       rpc.Method[state.Fenced[state.Invitation], rpc.None]           = "/v1/join"
	Hold       rpc.Method[state.HoldRequest, rpc.None]                        = "/v1/hold"
	Drain      rpc.Method[state.Fenced[api.ID], rpc.None]                     = "/v1/drain"
	Publish    rpc.Method[state.Fenced[*state.EndpointSet], rpc.None]         = "/v1/publish"

	Defragment rpc.Method[state.Fenced[state.MaintenanceRequest], rpc.None] = "/v1/defragment"
	Restart    rpc.Method[state.Fenced[state.MaintenanceRequest], rpc.None] = "/v1/restart"
	Switch     rpc.Method[state.Fenced[state.MaintenanceRequest], rpc.None] = "/v1/switch"
	Prepare    rpc.Method[state.Fenced[rpc.None], rpc.None]                 = "/v1/prepare"
	BackUp     rpc.Method[state.BackUpRequest, rpc.None]                    = "/v1/back-up"
	Drill      rpc.Method[state.Fenced[rpc.None], rpc.None]                 = "/v2/drill"
)

// The calls that a gateway makes to a member's client port.
const (
	// Probe is a long poll. It is answered when the member's epoch changes or after half a second, and at once for epoch 0.
	Probe rpc.Method[wake.Epoch, state.ProbeReply] = "/etcdpivot/v1/probe"
	// Shed has the clients at the caller's address finish their calls and connect again, as in a drain.
	Shed rpc.Method[rpc.None, rpc.None] = "/etcdpivot/v1/shed"
	// Moved has a member count a move of clients, and write it to the history. A stalled member calls it at the peer port.
	Moved rpc.Method[state.Move, rpc.None] = "/etcdpivot/v1/moved"
)

// The calls to a member's peer port. Members ask each other for these, and the archiver asks its own for the last three.
const (
	Pace   rpc.Method[rpc.None, state.Pace]          = "/etcdpivot/v1/pace"
	Access rpc.Method[rpc.None, state.Access]        = "/etcdpivot/v1/access"
	Mark   rpc.Method[rpc.None, state.Mark]          = "/etcdpivot/v1/mark"
	Sums   rpc.Method[state.SumsRequest, state.Sums] = "/etcdpivot/v1/sums"
	// Serves reports whether the member has its client port open, and passes a freshness proof now.
	Serves rpc.Method[rpc.None, bool] = "/etcdpivot/v1/serves"
	// Vouch has a member compare its data with the others'. It refuses if its data must not be copied.
	Vouch   rpc.Method[rpc.None, rpc.None]                = "/etcdpivot/v1/vouch"
	Changes rpc.Long[state.ChangesRequest, state.Changes] = "/etcdpivot/v1/changes"
	// Holds reports whether a tip may be in the cluster's past.
	Holds rpc.Method[state.Tip, bool] = "/etcdpivot/v1/holds"
	// Digest returns the hash of the key space at a revision.
	Digest rpc.Method[int64, uint64] = "/etcdpivot/v1/digest"
)

type callerKey struct{}

// WithCaller returns the context for a call from that authenticated identity.
func WithCaller(ctx context.Context, id pki.Identity) context.Context {
	return context.WithValue(ctx, callerKey{}, id)
}

// CallerOf returns who made the call that an agent is answering.
func CallerOf(ctx context.Context) pki.Identity {
	id, _ := ctx.Value(callerKey{}).(pki.Identity)
	return id
}

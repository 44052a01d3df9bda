package state

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// Change is what a user asks of a running cluster.
type Change struct {
	Release   bool `json:"release,omitempty"`
	Unpublish bool `json:"unpublish,omitempty"`
	Defrag    bool `json:"defrag,omitempty"`
	// Config replaces the config. Its ResourceVersion, if set, must be the present one.
	Config *api.Cluster `json:"config,omitempty"`
	// Reissue names hosts whose bundles are lost: the old ones are revoked.
	Reissue []string `json:"reissue,omitempty"`
	// RevokeBootstrap is never automatic, because the bootstrap host's kube-apiserver may outlast its member.
	RevokeBootstrap bool `json:"revokeBootstrap,omitempty"`
	// EjectTo begins an ejection to stock etcd of that minor version. CancelEject ends one that no node has acted on.
	EjectTo     string `json:"ejectTo,omitempty"`
	CancelEject bool   `json:"cancelEject,omitempty"`
	// AddToken registers a token, and RevokeToken ends one, registered or not.
	AddToken    *Token `json:"addToken,omitempty"`
	RevokeToken *Token `json:"revokeToken,omitempty"`
	// Enrol is never sent: the leader's agent sets it from the caller's certificate.
	Enrol *Applicant `json:"-"`
	// Leave names a host that gives up its place. MayShrink lets it go even if fewer than a majority of replicas are left.
	Leave     string         `json:"leave,omitempty"`
	MayShrink bool           `json:"mayShrink,omitempty"`
	Cordon    *CordonRequest `json:"cordon,omitempty"`
	Uncordon  string         `json:"uncordon,omitempty"`
	Revoke    *Revocation    `json:"revoke,omitempty"`
	Root      *RootChange    `json:"root,omitempty"`
	// MayPause allows a service pause if there is no other way to clear NOSPACE.
	MayPause bool        `json:"mayPause,omitempty"`
	DryRun   bool        `json:"dryRun,omitempty"`
	Sender   SenderLevel `json:"understands"`
}

// Describe returns a clause for the change that led to d. It follows "record that" in the step's description.
func (c Change) Describe(d ClusterState) string {
	switch {
	case c.Release:
		return "the hand-over may begin"
	case c.Unpublish:
		return "publishing is off"
	case c.Defrag:
		return "a defragmentation is asked for"
	case c.EjectTo != "":
		return "the cluster is being ejected to stock etcd " + c.EjectTo
	case c.CancelEject:
		return "the ejection is cancelled"
	case c.AddToken != nil:
		return "the token " + c.AddToken.ID + " has been made"
	case c.RevokeToken != nil:
		return "the token " + c.RevokeToken.ID + " is revoked"
	case c.Enrol != nil:
		return fmt.Sprintf("%s has joined from %s with the token %s", c.Enrol.Name, c.Enrol.Address, c.Enrol.Token.ID)
	case c.Leave != "":
		return c.Leave + " leaves"
	case c.Cordon != nil:
		return c.Cordon.Host + " is cordoned"
	case c.Uncordon != "":
		return c.Uncordon + " is uncordoned"
	case c.Revoke != nil && c.Revoke.Admin:
		return "the other admin certificates are revoked"
	case c.Revoke != nil:
		return fmt.Sprintf("the certificates of %q are revoked", c.Revoke.Name)
	case c.Root != nil && c.Root.Prepare != nil:
		return fmt.Sprintf("the root %.12s is accepted too", Fingerprint(c.Root.Prepare.To))
	case c.Root != nil && c.Root.Finish:
		return "the old root's chain is no longer presented"
	case c.Root != nil:
		return fmt.Sprintf("only the root %.12s is accepted", c.Root.Switch)
	case c.RevokeBootstrap:
		return "the bundle of " + api.BootstrapName + " is revoked"
	case len(c.Reissue) > 0:
		return "the bundle of " + strings.Join(c.Reissue, ", ") + " is issued again"
	}
	return fmt.Sprintf("the config is at version %d", d.Config.ResourceVersion)
}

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

// Consumer is a client of etcd that is connected, or a certificate that was issued for one.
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
	Limps     bool         `json:"limps,omitempty"`
	// ProvedAgo is the time since a proof last passed. Under a slow leader, one can take longer than a probe waits.
	ProvedAgo time.Duration `json:"provedAgo,omitempty"`
}

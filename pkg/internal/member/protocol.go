// Package member runs etcd in a child process, and gives the agent a handle on it.
// etcd exits or panics on damaged data, exactly when the agent is needed, so they share no process.
package member

import (
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/seed"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

// The calls that the agent makes to its member. Both are one binary, so these may change freely.
const (
	// Listen opens the peer port. It comes first, so that links can be checked before a join.
	Listen    rpc.Method[Host, rpc.None]   = "/listen"
	Start     rpc.Method[Launch, rpc.None] = "/start"
	Configure rpc.Method[Policy, rpc.None] = "/configure"
	// Verify reads a data directory through, and fails or crashes if it is damaged.
	Verify  rpc.Method[datadir.Dir, rpc.None]      = "/verify"
	Locate  rpc.Method[datadir.Dir, plan.Position] = "/locate"
	Extract rpc.Method[datadir.Dir, rpc.None]      = "/extract"
	Plant   rpc.Method[seed.Planting, rpc.None]    = "/plant"

	Save rpc.Method[Saving, Saved] = "/save"

	Report rpc.Method[rpc.None, plan.MemberReport] = "/report"
	// Await returns once the member's state differs from that of the given epoch.
	Await   rpc.Method[wake.Epoch, State]  = "/await"
	Metrics rpc.Method[rpc.None, rpc.None] = "/metrics"

	Hold  rpc.Method[wire.HoldRequest, rpc.None] = "/hold"
	Drain rpc.Method[rpc.None, rpc.None]         = "/drain"
	Stop  rpc.Method[rpc.None, rpc.None]         = "/stop"
	// Defragment takes the serial of the request that it serves.
	Defragment rpc.Method[uint64, rpc.None]        = "/defragment"
	Usage      rpc.Method[rpc.None, []plan.Holder] = "/usage"

	Consumers rpc.Method[rpc.None, []wire.Consumer]        = "/consumers"
	Record    rpc.Method[wire.Fenced[api.Event], rpc.None] = "/record"
	History   rpc.Method[rpc.None, []api.Event]            = "/history"
)

// The calls that only a leader accepts.
const (
	AddLearner rpc.Method[wire.Fenced[netip.Addr], rpc.None]  = "/add-learner"
	Promote    rpc.Method[wire.Fenced[api.ID], rpc.None]      = "/promote"
	Remove     rpc.Method[wire.Fenced[api.ID], rpc.None]      = "/remove"
	Readdress  rpc.Method[wire.Fenced[plan.Member], rpc.None] = "/readdress"
	Transfer   rpc.Method[wire.Fenced[api.ID], rpc.None]      = "/transfer"
	Compact    rpc.Method[wire.Fenced[int64], rpc.None]       = "/compact"
	Disarm     rpc.Method[wire.Fenced[api.ID], rpc.None]      = "/disarm"
)

// Host is where a member listens, and as whom.
type Host struct {
	Name        string
	Address     netip.Addr
	Ports       api.Ports
	Credentials pki.Credentials
	Policy      Policy
}

// Policy is what may change while a member runs.
type Policy struct {
	// Cluster is the one that the host has pinned. Until the member's is that one, no client is served.
	Cluster  plan.Identity
	Editions pki.Editions
	// Retention is how far back Store.Retained looks.
	Retention time.Duration
}

// Launch says how etcd starts. With neither a token nor an invitation it restarts from its data.
type Launch struct {
	Dir      datadir.Dir
	Settings plan.Settings
	// Member is the ID that the host has recorded. etcd must come up under no other.
	Member        api.ID
	FoundingToken string
	Sponsor       netip.Addr
}

// State is the little that the agent follows without asking.
type State struct {
	Epoch   wake.Epoch
	Term    uint64
	Leads   bool
	Fresh   bool
	Serving bool
	// Version is the etcd version that the cluster has agreed on, such as 3.7.
	Version string
}

// Saving is a snapshot to take from a member's client port.
type Saving struct {
	Store       string
	From        netip.AddrPort
	Credentials pki.Credentials
	Options     backup.Options
}

// Saved may have both a snapshot and a failure, if only the pruning failed.
type Saved struct {
	Info    backup.Info
	Failure string
}

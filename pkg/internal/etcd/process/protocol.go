// Package process is the agent's handle on the child process that runs etcd, and the protocol between them. etcd exits
// or panics on damaged data, exactly when the agent is needed, so they do not share a process.
package process

import (
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// SetLogFormat is a call to any child process, so that it logs in the agent's format.
const SetLogFormat rpc.Method[api.LogFormat, rpc.None] = "/log-format"

// The calls that the agent makes to its member. Both are one binary, so these may change freely.
const (
	// Listen opens the peer port. It comes first, so that links can be checked before a join.
	Listen    rpc.Method[Host, rpc.None]   = "/listen"
	Start     rpc.Method[Launch, rpc.None] = "/start"
	Configure rpc.Method[Policy, rpc.None] = "/configure"

	Report rpc.Method[rpc.None, state.MemberReport] = "/report"
	// Progress needs no quorum, as the revision in a report does.
	Progress rpc.Method[rpc.None, state.Progress] = "/progress"
	// Await returns once the member's state differs from that of the given epoch.
	Await   rpc.Method[wake.Epoch, State]  = "/await"
	Metrics rpc.Method[rpc.None, rpc.None] = "/metrics"

	Hold  rpc.Method[state.HoldRequest, rpc.None] = "/hold"
	Drain rpc.Method[rpc.None, rpc.None]          = "/drain"
	Stop  rpc.Method[rpc.None, rpc.None]          = "/stop"
	// Defragment takes the serial of the request that it serves.
	Defragment rpc.Method[uint64, rpc.None]              = "/defragment"
	Usage      rpc.Method[rpc.None, []state.PrefixUsage] = "/usage"

	Clients rpc.Method[rpc.None, []state.Client]          = "/clients"
	Record  rpc.Method[state.Fenced[api.Event], rpc.None] = "/record"
	History rpc.Method[rpc.None, []api.Event]             = "/history"
)

// The calls to a helper process, which runs no etcd and makes only that one call.
const (
	// Verify reads a data directory through, and fails or crashes if it is damaged.
	Verify           rpc.Method[datadir.Dir, rpc.None]        = "/verify"
	Locate           rpc.Method[datadir.Dir, state.Position]  = "/locate"
	Extract          rpc.Method[datadir.Dir, rpc.None]        = "/extract"
	Trim             rpc.Method[datadir.Trimming, rpc.None]   = "/trim"
	ActivateSnapshot rpc.Method[restore.Activation, rpc.None] = "/plant"
)

// The calls to a helper process that touch the backup store, which may hang.
const (
	Save rpc.Method[BackupRequest, SaveReply] = "/save"
	// Look lists the snapshots, and compares the newest with the host's member.
	Look rpc.Method[BackupRequest, Looked] = "/look"
	// ListStore includes the archive, and ReadStore streams one file.
	ListStore rpc.Long[backup.Shelf, []state.StoredFile] = "/list-store"
	ReadStore rpc.Method[ReadRequest, rpc.None]          = "/read-store"
	Tidy      rpc.Method[backup.Chores, rpc.None]        = "/tidy"
	Copy      rpc.Method[CopyRequest, rpc.None]          = "/copy"
	// Archive starts the archiver, which runs until the process is killed.
	Archive rpc.Method[BackupRequest, rpc.None] = "/archive"
	// ArchiveState takes the clock's offset.
	ArchiveState rpc.Method[time.Duration, state.ArchiveState] = "/archive-state"
	// Drill returns the revision that it has restored.
	Drill rpc.Method[DrillRequest, int64] = "/drill"

	WriteProbe  rpc.Method[state.StoreProbe, rpc.None] = "/write-probe"
	SeesProbe   rpc.Method[state.StoreProbe, bool]     = "/sees-probe"
	RemoveProbe rpc.Method[state.StoreProbe, rpc.None] = "/remove-probe"
)

// The calls that only a leader accepts.
const (
	AddLearner rpc.Method[state.Fenced[netip.Addr], rpc.None]   = "/add-learner"
	Promote    rpc.Method[state.Fenced[api.ID], rpc.None]       = "/promote"
	Remove     rpc.Method[state.Fenced[api.ID], rpc.None]       = "/remove"
	Readdress  rpc.Method[state.Fenced[state.Member], rpc.None] = "/readdress"
	Transfer   rpc.Method[state.Fenced[api.ID], rpc.None]       = "/transfer"
	Compact    rpc.Method[state.Fenced[int64], rpc.None]        = "/compact"
	Disarm     rpc.Method[state.Fenced[state.Alarm], rpc.None]  = "/disarm"
)

// Host is where a member listens, and as whom.
type Host struct {
	Name        string
	Address     netip.Addr
	Ports       api.Ports
	Credentials pki.Credentials
	// Sightings is where the member records the consumers that it has let in.
	Sightings state.File[[]state.Sighting]
	Policy    Policy
}

// Policy is what may change while a member runs.
type Policy struct {
	// Cluster is the cluster that the host has pinned. The member serves no client until it belongs to that cluster.
	Cluster state.Identity
	// Origin is what the member stamps its snapshots with.
	Origin state.Origin
	Access state.Access
	TLS    api.TLS
	// Verbosity is the level of the log.
	Verbosity int
	// Cordon is the serial of the host's cordon. While it is set, a closed client port stays closed.
	Cordon uint64
	// Retention is how far back Store.Retained looks.
	Retention time.Duration
	// Migration is set while other members may be stock etcd.
	Migration   *state.Migration
	Level       state.Level
	Differences state.Differences
	// Provisional is the cluster's. Yields means that the member belongs to one that has met the real cluster.
	Provisional, Yields bool
	// Retiring are the credentials whose use the member reports.
	Retiring []state.Retirement
}

// Launch says how etcd starts. With neither a FoundingToken nor a Sponsor, it restarts from its data.
type Launch struct {
	Dir      datadir.Dir
	Settings state.Settings
	// Member is the ID that the host has recorded. etcd must come up under no other.
	Member        api.ID
	FoundingToken string
	Sponsor       netip.Addr
	// LeaseReuse is for how much longer kube-apiserver may use a lease of the cluster that a restore has replaced.
	LeaseReuse time.Duration
}

// State is the part of the member's state that the agent watches through Await.
type State struct {
	Epoch   wake.Epoch
	Term    uint64
	Leads   bool
	Fresh   bool
	Serving bool
	// Alone means that it is the only voter.
	Alone bool
	// Version is the etcd version that the cluster has agreed on, such as 3.7.
	Version string
}

// BackupRequest names the host's member, and the store that it is backed up to.
type BackupRequest struct {
	Address     netip.Addr
	Ports       api.Ports
	Credentials pki.Credentials
	Options     backup.Options
}

// Looked is what a store was seen to hold, without the archive.
type Looked struct {
	Files []state.StoredFile
	// Compared is false if the member could not say whether there is a Fork.
	Compared bool
	Fork     *state.Fork
}

// ReadRequest names a file of a directory store.
type ReadRequest struct {
	Shelf backup.Shelf
	Name  string
}

// CopyRequest has the host fetch a snapshot from the node at From, whose store holds Listing.
type CopyRequest struct {
	BackupRequest
	Name    string
	From    netip.Addr
	Listing catalog.Listing
}

// DrillRequest is a trial restore of a cluster's newest backup.
type DrillRequest struct {
	Shelf   backup.Shelf
	Options snapshot.OpenOptions
}

// SaveReply may have both a snapshot and a failure, if only the pruning failed.
type SaveReply struct {
	Saved   backup.Saved
	Failure string
}

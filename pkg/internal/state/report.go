package state

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// Report is a host's state as its agent reads it at the time of the request.
type Report struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	Version string     `json:"version"`
	Clock   time.Time  `json:"clock"`
	// Level is the highest that its release supports.
	Level Level `json:"understands,omitempty"`
	// State is the host's copy. Its Cluster is the one the host has pinned, if any.
	State ClusterState `json:"desired"`
	// Unsaved is a newer state that the host uses but could not write to disk, and would lose in a restart.
	Unsaved *ClusterState `json:"unsaved,omitempty"`
	// MemberID is the member that was last assigned to this host, whether or not the host still has the data.
	MemberID api.ID `json:"memberID"`
	Phase    Phase  `json:"phase"`
	// Terminating means that its agent has been told to end. Its member may serve for a while yet.
	Terminating bool `json:"terminating,omitempty"`
	// Uncordoned is that of its Record.
	Uncordoned Cordon `json:"uncordoned,omitzero"`
	// Obstacle says why the host is Blocked or Retired, and Problems are whatever else needs a person.
	Obstacle api.Finding   `json:"obstacle,omitzero"`
	Problems []api.Finding `json:"problems,omitempty"`
	// Problem and Notes are the same as text, which is all that the previous release sends and reads.
	Problem   string        `json:"problem,omitempty"`
	Notes     []string      `json:"notes,omitempty"`
	Member    *MemberReport `json:"member,omitempty"`
	Publisher Publisher     `json:"publisher"`
	// DataDir lets a command that runs on the host leave room there for etcd.
	DataDir string `json:"dataDir,omitempty"`
	// SetAside is the data that it has set aside.
	SetAside SetAside `json:"setAside,omitzero"`
	// HasData means that its data directory holds data of this cluster, or did when it was last looked at.
	HasData bool        `json:"hasData,omitempty"`
	Backup  BackupState `json:"backup,omitzero"`
	Drill   DrillState  `json:"drill,omitzero"`
	// Archive is set on the host that writes the continuous archive.
	Archive *ArchiveState `json:"archive,omitempty"`
	Pod     Pod           `json:"pod,omitzero"`
	// Failures are the leader's steps that failed and are not yet due for another try.
	Failures []Failure `json:"failures,omitempty"`
	// Maintenance names the host that this one, as the leader, has just taken out of service.
	Maintenance Maintenance `json:"maintenance,omitzero"`
	Trust       Trust       `json:"trust,omitzero"`
	// Replaced are the credentials that the host has replaced or been told of, and that its cluster state does not list yet.
	Replaced []Retirement `json:"replaced,omitempty"`
	// Uses are those of the agent's port.
	Uses []Use `json:"uses,omitempty"`
	// LinkFaults are the other hosts' ports that this one cannot reach.
	LinkFaults []LinkFault `json:"linkFaults,omitempty"`
}

// AddProblem notes one of the host's problems. Status shows it as a warning, and no condition changes.
func (r *Report) AddProblem(p problem.Problem) {
	r.Problems, r.Notes = append(r.Problems, p.Finding("", api.SeverityWarning)), append(r.Notes, p.Error())
}

// EffectiveState returns the cluster state that the host is using.
func (r *Report) EffectiveState() ClusterState {
	if r.Unsaved != nil {
		return *r.Unsaved
	}
	return r.State
}

// Maintenance names a host that is out of service on purpose. With NewPod, its agent is briefly down too.
type Maintenance struct {
	Host   string `json:"host"`
	NewPod bool   `json:"newPod,omitempty"`
}

// LinkFault is a port of another host that has been unreachable for the duration For.
type LinkFault struct {
	Host    string        `json:"host"`
	Problem string        `json:"problem"`
	For     time.Duration `json:"for"`
	// Code and Cure are those of the problem. The previous release sends neither.
	Code api.ProblemCode `json:"code,omitempty"`
	Cure string          `json:"cure,omitempty"`
}

// Phase is the stage of the member's lifecycle that a host is in.
type Phase string

// The phases.
const (
	Starting Phase = "Starting" // it has not checked its data directory yet, or its member is starting
	NoData   Phase = "Vacant"   // it has no data, and can join as a new learner
	Running  Phase = "Running"
	Stopping Phase = "Stopping"
	Blocked  Phase = "Blocked" // something must change first; see Problem
	Retired  Phase = "Retired" // it was removed and should not rejoin
)

// MemberReport is the state of a running member.
type MemberReport struct {
	ID      api.ID `json:"id"`
	Term    uint64 `json:"term"`
	Leader  api.ID `json:"leader"`
	Applied uint64 `json:"applied"`
	// Members is the membership as this member has applied it.
	Members []Member `json:"members"`
	// Fresh means that it has just passed the freshness proof: a linearizable read, and a watch that reached that revision.
	Fresh bool `json:"fresh"`
	// Serving means that its client port is open and it was fresh within the last seconds.
	Serving bool `json:"serving"`
	// OpenFor is how long its client port has been open, and Clients counts the consumers that are connected to it.
	OpenFor time.Duration `json:"openFor,omitempty"`
	Clients int           `json:"clients,omitempty"`
	// Queue is nil unless large calls are waiting for their turn.
	Queue *Queue `json:"queue,omitempty"`
	// Strain is why it is not Fresh, if it has found a cause of its own.
	Strain Strain `json:"strain,omitempty"`
	// DrainedFor is the time until its drain expires, unless the drain is renewed.
	DrainedFor time.Duration `json:"drainedFor"`
	// Draining means that its client port has closed, and some clients are still connected.
	Draining bool `json:"draining,omitempty"`
	// Cordon is the serial of the cordon that keeps its client port closed.
	Cordon uint64        `json:"cordon,omitempty"`
	Uptime time.Duration `json:"uptime"`
	// Received counts the bytes of the snapshot that it is catching up from.
	Received api.Size `json:"received,omitempty"`
	Size     api.Size `json:"size,omitempty"`
	InUse    api.Size `json:"inUse,omitempty"`
	// Settings are those that it was started with.
	Settings Settings `json:"settings,omitzero"`
	Store    Store    `json:"store,omitzero"`
	// Roots are the fingerprints of those that it was started with. etcd checks the peers that it dials against them.
	Roots []string `json:"roots,omitempty"`
	// AccessVersion is that of the cluster state by which it lets clients in.
	AccessVersion uint64 `json:"accessVersion,omitempty"`
	// Uses are those of the client port. NodeAPIServer means that a node's own kube-apiserver has connected since it started.
	Uses          []Use `json:"uses,omitempty"`
	NodeAPIServer bool  `json:"nodeAPIServer,omitempty"`
	// Comparison is the last that it made itself.
	Comparison *Comparison `json:"comparison,omitempty"`
	// WhySlow says why it is much slower than its peers, if it is.
	WhySlow  string    `json:"limp,omitempty"`
	Gateways []Gateway `json:"gateways,omitempty"`
	// Notes name the extra addresses that it cannot listen on.
	Notes []string `json:"notes,omitempty"`
	// During a migration, StockPeers are the members that are connected to it with a stock certificate, and Turn is the value of TurnKey.
	StockPeers []api.ID `json:"stockPeers,omitempty"`
	Turn       string   `json:"turn,omitempty"`
}

// Strain is what holds a running member up.
type Strain string

// The strains.
const (
	StrainDisk  Strain = "Disk"  // a sync does not return
	StrainApply Strain = "Apply" // one entry takes long to apply
	StrainCPU   Strain = "CPU"   // the process does not run when it should
)

// Queue describes the large calls that wait for admission at a member's client port.
type Queue struct {
	// Waiting counts them, and Longest is how long the oldest has waited.
	Waiting int           `json:"waiting"`
	Longest time.Duration `json:"longest"`
	// Work is the kind of call that has waited longest, in the plural, such as "large reads".
	Work string `json:"work"`
	// Client names the certificate with the most such calls waiting, and From is its address. Prefix is what the most of
	// them read or write, if they name a key. All are safe to print.
	Client string     `json:"client"`
	From   netip.Addr `json:"from"`
	Prefix string     `json:"prefix,omitempty"`
}

// Member is an entry of etcd's membership. It has no name until it has started.
type Member struct {
	ID      api.ID     `json:"id"`
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	Learner bool       `json:"learner"`
}

// Failure is a step, by its description, and why it failed.
type Failure struct {
	Step string `json:"step"`
	Why  string `json:"why"`
}

// Publisher is the state of a host's access to the Kubernetes API, and of what it publishes there.
type Publisher struct {
	// Ready means that the host can use the API. If not, or if publishing fails, Problem says why.
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
	// Forbidden means that the problem is a lack of permission.
	Forbidden bool `json:"forbidden,omitempty"`
	// Assigned is what the leader told this host to publish.
	Assigned *EndpointSet `json:"assigned,omitempty"`
	// Published is what the guarded Endpoints were last seen to hold.
	Published *EndpointSet `json:"published,omitempty"`
}

// EndpointSet is the content of the published objects.
type EndpointSet struct {
	Serving   []Member   `json:"serving"`
	Nodes     []Member   `json:"nodes"`
	Bootstrap netip.Addr `json:"bootstrap,omitzero"`
}

// Equal compares two endpoint sets. A missing one equals nothing.
func (r *EndpointSet) Equal(other *EndpointSet) bool {
	return r != nil && other != nil && r.Bootstrap == other.Bootstrap &&
		slices.Equal(r.Serving, other.Serving) && slices.Equal(r.Nodes, other.Nodes)
}

func (r *EndpointSet) Lists(id api.ID) bool {
	return slices.ContainsFunc(r.Serving, func(m Member) bool { return m.ID == id })
}

// BackupState is what a host knows of the snapshots in its store.
type BackupState struct {
	// Taken and Location are those of the newest snapshot of the cluster's present history that the store was lately seen to hold.
	Taken    time.Time `json:"taken,omitzero"`
	Location string    `json:"location,omitempty"`
	// Held means that another host saved that snapshot, as far as this one remembers. Otherwise Took is how long that took.
	Held bool          `json:"held,omitempty"`
	Took time.Duration `json:"took,omitempty"`
	// Looking means that the host has yet to list its store. Missing says why it cannot name a snapshot, if there should be one.
	Looking bool   `json:"looking,omitempty"`
	Missing string `json:"missing,omitempty"`
	// Served is the serial of the last rollout that it took one for.
	Served uint64 `json:"served,omitempty"`
	// Due means that a scheduled time has passed since the newest scheduled snapshot in its store.
	Due bool `json:"due,omitempty"`
	// Overdue means that the scheduled time passed so long ago that a snapshot should exist by now.
	Overdue    bool          `json:"overdue,omitempty"`
	Running    bool          `json:"running,omitempty"`
	RunningFor time.Duration `json:"runningFor,omitempty"`
	// Misdated are the snapshots in its store whose time lies in the future.
	Misdated []string `json:"misdated,omitempty"`
	// Unpruned is why older snapshots were left in the store when the last was saved. That is no failure: a bucket may forbid deleting.
	Unpruned string `json:"unpruned,omitempty"`
	// Failure is why its last attempt failed. While BackingOff, it is not asked for another snapshot.
	Failure    string `json:"failure,omitempty"`
	BackingOff bool   `json:"resting,omitempty"`
	Fork       *Fork  `json:"fork,omitempty"`
	Shed       *Shed  `json:"shed,omitempty"`
	// CopyFailure is why it has lately not been able to copy another node's snapshot.
	CopyFailure string `json:"copyFailure,omitempty"`
	// Uncopied means that the host is leaving, and that other nodes are still to copy some of its snapshots.
	Uncopied bool `json:"uncopied,omitempty"`
	// Damaged are the snapshots in its store that are, and Others describes the other clusters that have backups there.
	Damaged []string `json:"damaged,omitempty"`
	Others  []string `json:"others,omitempty"`

	// Only the host's file has the last two. Noted is false if an earlier release saved Location, and so left no note of its origin.
	Noted bool `json:"noted,omitempty"`
	// Copied names the snapshots of which a node that stays has a separate copy. It is set when the host leaves.
	Copied []string `json:"copied,omitempty"`
}

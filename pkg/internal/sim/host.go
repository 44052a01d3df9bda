package main

import (
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// proofLimit is how long a member still says that it serves after it was last fresh.
const proofLimit = 3 * time.Second

// node is a machine: what is on its disks, what ails it, and its agent's memory.
type node struct {
	index   int
	name    string
	address netip.Addr
	access  bool
	inPod   bool

	// issued is the bundle as it was written, and nil if the host has none.
	issued           *state.ClusterState
	issuerGeneration int
	// key is the one that its bundle was enrolled with by token, and applying that of a join that has not ended.
	key, applying string
	desired       *state.ClusterState
	record        state.Record
	data          *data
	// staged means that the snapshot of a restore lies beside the data.
	staged bool
	pod    pod
	programs

	ailments
	// destroyed hosts come back only if the config wants them.
	destroyed bool
	memory
}

type ailments struct {
	side                      int
	agentBlocked, peerBlocked bool
	frozen, slow              bool
	storeBroken, misread      bool
	// late means that its network is about to come up.
	late bool
}

// memory is what a crash loses.
type memory struct {
	up      bool
	phase   state.Phase
	process *process
	fence   state.Fence
	// cold lasts from startedAt until the host has run a member or heard of a quorum.
	cold                 bool
	startedAt, claimedAt time.Duration
	claim                state.Claim
	// sponsor and founding are set while a member is about to get its first data.
	sponsor  *node
	founding bool
	// deadline ends a join or the grace of a retired bootstrap host.
	deadline time.Duration
	exiting  bool
	// attendedUntil is when the host begins to announce itself, unless a leader calls first.
	attendedUntil time.Duration
	publisher     publisher
	loop          loop
	backups       backups
	swap          *swap
}

func (h *node) awake() bool          { return h.up && !h.frozen }
func (h *node) leads() bool          { return h.process != nil && h.process.leads }
func (h *node) fresh() bool          { return h.process != nil && h.process.fresh }
func (h *node) holds(id api.ID) bool { return h.data != nil && h.data.id == id && !h.data.corrupt }
func (h *node) runs(id api.ID) bool  { return h.process != nil && h.data.id == id }
func (h *node) isBootstrap() bool    { return h.index == 0 }

// install makes the host a new machine with that bundle.
func (h *node) install(d *state.ClusterState) {
	h.crash()
	h.issued, h.desired, h.issuerGeneration = d, d, d.Enrolment(h.name).IssuerGeneration
	h.key = d.Enrolment(h.name).Key
	h.record, h.data, h.staged, h.destroyed, h.programs = state.Record{}, nil, false, false, programs{}
	if h.pod = (pod{}); h.inPod {
		h.pod.Revision = revisionOf(d)
	}
}

func (h *node) crash() { h.memory, h.frozen = memory{}, false }

func (w *world) start(h *node) {
	if !h.up && h.issued != nil && !h.destroyed && !h.disabled && !h.record.Retired {
		h.up, h.phase, h.cold, h.startedAt = true, state.Starting, true, w.now
		h.record = h.facts().RecordRunning()
	}
}

func (w *world) adopt(h *node, d *state.ClusterState) {
	if d != h.desired && h.facts().Admits(*d) {
		w.checkAdoption(h, d)
		h.desired = d
	}
}

// admit is the agent's check of a step's fence.
func (h *node) facts() host.Facts {
	return host.Facts{Name: h.name, State: *h.desired, Record: h.record, ByToken: h.key != "", Claim: h.claim}
}

func (h *node) admit(step state.Fence) (err error) {
	var term uint64
	if h.process != nil {
		term = h.data.term
	}
	h.fence, err = h.facts().AdmitStep(h.fence, term, step)
	return err
}

func (w *world) report(h *node) *state.Report {
	r := &state.Report{
		Name: h.name, Address: h.address, State: *h.desired, MemberID: h.record.MemberID, Uncordoned: h.record.Uncordoned,
		Phase: h.phase, Publisher: h.publisher.state(w.now), Pod: h.pod.Pod, Backup: h.backups.BackupState, Level: state.CurrentLevel, Clock: w.clock(),
	}
	if p := h.process; p != nil {
		r.Member = &state.MemberReport{
			ID: h.data.id, Term: h.data.term, Leader: p.leader, Applied: h.data.applied.index, Members: h.data.applied.members,
			Fresh: p.fresh, Serving: p.open && w.now-p.freshAt < proofLimit,
			DrainedFor: max(p.drainedUntil-w.now, 0), Uptime: w.now - p.born, Comparison: p.comparison,
		}
		if cordon := h.desired.CordonOf(h.name); cordon != 0 && !p.open {
			r.Member.Cordon, r.Member.DrainedFor = cordon, drainTTL
		}
		w.reportStore(h, r.Member)
		w.reportMigration(h, r.Member)
	}
	h.facts().HideSuperseded(r)
	return r
}

func (w *world) openPort(h *node) {
	if h.fresh() && h.phase == state.Running && w.now >= h.process.drainedUntil && !h.process.defrag.Running && h.desired.CordonOf(h.name) == 0 &&
		h.data.applied.votes(h.data.id) && h.desired.Cluster.ID == h.data.cluster.ID {
		h.process.checked = h.process.checked || w.vouched(h)
		h.process.open = h.process.checked
	}
}

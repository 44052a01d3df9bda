package main

import (
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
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
	issued  *state.ClusterState
	edition int
	desired *state.ClusterState
	record  state.Record
	data    *data
	pod     pod

	ailments
	// destroyed hosts come back only if the config wants them.
	destroyed bool
	memory
}

type ailments struct {
	side                      int
	agentBlocked, peerBlocked bool
	frozen, slow              bool
	storeBroken               bool
}

// memory is what a crash loses.
type memory struct {
	up      bool
	phase   state.Phase
	process *process
	fence   state.Fence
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
	h.issued, h.desired, h.edition = d, d, d.Enrolment(h.name).IssuerGeneration
	h.record, h.data, h.destroyed = state.Record{}, nil, false
	if h.pod = (pod{}); h.inPod {
		h.pod.Revision = revisionOf(d)
	}
}

func (h *node) crash() { h.memory, h.frozen = memory{}, false }

func (w *world) start(h *node) {
	if !h.up && h.issued != nil && !h.destroyed && !h.record.Retired {
		h.up, h.phase = true, state.Starting
	}
}

func (w *world) adopt(h *node, d *state.ClusterState) {
	if d != h.desired && d.Newer(*h.desired) && h.record.Admits(d.Cluster) {
		w.checkAdoption(h, d)
		h.desired = d
	}
}

// admit is the agent's check of a step's fence.
func (h *node) admit(f state.Fence) error {
	if h.fence.Cluster != h.desired.Cluster {
		h.fence = state.Fence{Cluster: h.desired.Cluster}
	}
	if h.process != nil {
		h.fence.Term = max(h.fence.Term, h.data.term)
	}
	if err := h.fence.Admit(f); err != nil {
		return err
	}
	h.fence = f
	return nil
}

func (w *world) report(h *node) *state.Report {
	r := &state.Report{
		Name: h.name, Address: h.address, State: *h.desired, MemberID: h.record.MemberID,
		Phase: h.phase, Publisher: h.publisher.state(w.now), Pod: h.pod.Pod, Backup: h.backups.BackupState,
	}
	if p := h.process; p != nil {
		r.Member = &state.MemberReport{
			ID: h.data.id, Term: h.data.term, Leader: p.leader, Applied: h.data.applied.index, Members: h.data.applied.members,
			Fresh: p.fresh, Serving: p.open && w.now-p.freshAt < proofLimit,
			DrainedFor: max(p.drainedUntil-w.now, 0), Uptime: w.now - p.born,
		}
		w.reportStore(h, r.Member)
	}
	return r
}

func (w *world) openPort(h *node) {
	if h.fresh() && h.phase == state.Running && w.now >= h.process.drainedUntil && !h.process.defrag.Running &&
		h.data.applied.votes(h.data.id) && h.desired.Cluster.ID == h.data.cluster.id {
		h.process.open = true
	}
}

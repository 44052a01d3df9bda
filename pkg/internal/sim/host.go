package main

import (
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
)

// proofLimit is how long a member still says that it serves after it was last fresh.
const proofLimit = 3 * time.Second

// host is a machine: what is on its disks, what ails it, and its agent's memory.
type host struct {
	index   int
	name    string
	address netip.Addr
	access  bool
	inPod   bool

	// issued is the bundle as it was written, and nil if the host has none.
	issued  *plan.Desired
	edition int
	desired *plan.Desired
	record  bundle.Record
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
	phase   plan.Phase
	process *process
	fence   plan.Fence
	// sponsor and founding are set while a member is about to get its first data.
	sponsor  *host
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

func (h *host) awake() bool          { return h.up && !h.frozen }
func (h *host) leads() bool          { return h.process != nil && h.process.leads }
func (h *host) fresh() bool          { return h.process != nil && h.process.fresh }
func (h *host) holds(id api.ID) bool { return h.data != nil && h.data.id == id && !h.data.corrupt }
func (h *host) runs(id api.ID) bool  { return h.process != nil && h.data.id == id }
func (h *host) isBootstrap() bool    { return h.index == 0 }

// install makes the host a new machine with that bundle.
func (h *host) install(d *plan.Desired) {
	h.crash()
	h.issued, h.desired, h.edition = d, d, d.Enrolment(h.name).Edition
	h.record, h.data, h.destroyed = bundle.Record{}, nil, false
	if h.pod = (pod{}); h.inPod {
		h.pod.Revision = revisionOf(d)
	}
}

func (h *host) crash() { h.memory, h.frozen = memory{}, false }

func (w *world) start(h *host) {
	if !h.up && h.issued != nil && !h.destroyed && !h.record.Retired {
		h.up, h.phase = true, plan.Starting
	}
}

func (w *world) adopt(h *host, d *plan.Desired) {
	if d != h.desired && d.Newer(*h.desired) && h.record.Admits(d.Cluster) {
		w.checkAdoption(h, d)
		h.desired = d
	}
}

// admit is the agent's check of a step's fence.
func (h *host) admit(f plan.Fence) error {
	if h.fence.Cluster != h.desired.Cluster {
		h.fence = plan.Fence{Cluster: h.desired.Cluster}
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

func (w *world) report(h *host) *plan.Report {
	r := &plan.Report{
		Name: h.name, Address: h.address, Desired: *h.desired, MemberID: h.record.MemberID,
		Phase: h.phase, Publisher: h.publisher.state(w.now), Pod: h.pod.Pod, Backup: h.backups.BackupState,
	}
	if p := h.process; p != nil {
		r.Member = &plan.MemberReport{
			ID: h.data.id, Term: h.data.term, Leader: p.leader, Applied: h.data.applied.index, Members: h.data.applied.members,
			Fresh: p.fresh, Serving: p.open && w.now-p.freshAt < proofLimit,
			DrainedFor: max(p.drainedUntil-w.now, 0), Uptime: w.now - p.born,
		}
		w.reportStore(h, r.Member)
	}
	return r
}

func (w *world) openPort(h *host) {
	if h.fresh() && h.phase == plan.Running && w.now >= h.process.drainedUntil && !h.process.defrag.Running &&
		h.data.applied.votes(h.data.id) && h.desired.Cluster.ID == h.data.cluster.id {
		h.process.open = true
	}
}

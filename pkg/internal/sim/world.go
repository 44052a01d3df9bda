package main

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxHosts is the bootstrap host, five nodes and two spares.
const maxHosts = 8

// A round takes stepTime if the loop did something, and otherwise idleTime.
const stepTime, idleTime = 20 * time.Millisecond, 2 * time.Second

var hostNames = [maxHosts]string{api.BootstrapName, "cp-1", "cp-2", "cp-3", "cp-4", "cp-5", "cp-6", "cp-7"}

// world is the truth. The planner sees only what the hosts report of it.
type world struct {
	setup setup
	now   time.Duration
	hosts [maxHosts]*node
	// clusters gains an entry with each restore, and rivals if a founder has lost its state out of everyone's reach.
	clusters, rivals []*cluster
	kube             kube
	lastID           api.ID
	rounds           int
	idle             bool
	// cutAt is when two members were last not connected.
	cutAt [maxHosts][maxHosts]time.Duration
	// loss befalls the next step.
	loss loss
	// savedAt is when the last snapshot was saved, and rolledAt when a rollout of each serial was first asked for.
	savedAt  time.Duration
	rolledAt map[uint64]time.Duration
	// toStock is where the user of a mixed schedule is heading, and lost are the hosts whose data a fault has struck.
	toStock bool
	lost    hostSet
	tokens  []*token
	lock    lock

	// cleanups end the coroutines of the commands.
	cleanups []func()

	broken     *violation
	tally      tally
	transcript *strings.Builder
}

// cluster is the history of one founding or restore.
type cluster struct {
	state.Identity
	// started is false for a restored cluster until its first member runs.
	started   bool
	committed *entry
	// truth is the content that a member must have.
	truth int
	// versions are all that were written of the cluster state. Those from inForce on may be the one that
	// counts: the last that was confirmed, and any written since.
	versions []*version
	inForce  int
	// won lists the config versions that a confirmed apply has started from.
	won []uint64
}

type version struct {
	state.ClusterState
	parent *version
}

func newWorld(s setup, narrate bool) *world {
	w := &world{setup: s, tally: tally{}, rolledAt: map[uint64]time.Duration{}}
	if narrate {
		w.transcript = &strings.Builder{}
	}
	w.say("%s", s)
	cfg := api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: "sim"}
	for i := range w.hosts {
		w.hosts[i] = &node{index: i, name: hostNames[i], address: addressOf(i, 0), inPod: s.upkeep && i > 0}
		w.hosts[i].access = s.access.has(w.hosts[i])
		if i >= 1 && i <= s.nodes && (!s.byToken || i <= s.named) {
			cfg.Nodes = append(cfg.Nodes, api.Node{Name: hostNames[i], Address: addressOf(i, 0)})
		}
	}
	if s.byToken {
		cfg.Replicas = s.nodes
	}
	if s.onNode {
		cfg.Bootstrap.Node = hostNames[1]
	} else {
		cfg.Bootstrap.Address = addressOf(0, 0)
	}
	if s.manual {
		cfg.Bootstrap.Removal = api.RemovalManual
	}
	cfg.Publish.Enabled, cfg.Storage.Quota = &s.publishing, firstQuota
	cfg.Default()
	rendered := state.ClusterState{}.WithConfig(cfg)
	if s.mixed {
		w.foundStock(rendered)
		return w
	}
	for _, n := range cfg.Hosts() {
		h := w.host(n.Name)
		h.install(&rendered)
		if !s.late.has(h) || n.Name == cfg.Founder() {
			w.start(h)
		} else {
			w.say("%s is off", h.name)
		}
	}
	return w
}

func addressOf(host int, subnet byte) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 0, subnet, byte(10 + host)})
}

func (w *world) host(name string) *node {
	for _, h := range w.hosts {
		if h.name == name {
			return h
		}
	}
	return nil
}

// hostAt relies on a host keeping the last byte of its address when it moves.
func (w *world) hostAt(addr netip.Addr) *node { return w.hosts[addr.As4()[3]-10] }

func (w *world) newID() api.ID {
	w.lastID++
	return w.lastID
}

// reaches reports whether a packet from a gets an answer from b.
func reaches(a, b *node) bool { return a.awake() && b.awake() && a.side == b.side }

func (h *node) revoked(other *node) bool {
	return h.desired.Enrolment(other.name).IssuerGeneration > other.issuerGeneration
}

// knows is false for a host that has joined by token, until h has the state that enrols it.
func (h *node) knows(other *node) bool {
	return other.key == "" || h.desired.Enrolment(other.name).Key == other.key
}

// dials reports whether a gets through to b's agent, which may still turn it away.
func dials(a, b *node) bool {
	return a == b || reaches(a, b) && !a.agentBlocked && !b.agentBlocked && !a.stock && !b.stock && !a.revoked(b) && a.knows(b)
}

func calls(a, b *node) bool { return a == b || dials(a, b) && !b.revoked(a) && b.knows(a) }

func handshakes(a, b *node) bool {
	return a == b || reaches(a, b) && !a.peerBlocked && !b.peerBlocked && a.letsIn(b) && b.letsIn(a) && a.knows(b) && b.knows(a)
}

// round lets everything that is not the control loop move once, and then the loop.
func (w *world) round() {
	w.background()
	w.turns()
}

func (w *world) background() {
	w.rounds++
	for _, h := range w.hosts {
		w.advanceSwap(h)
		if h.awake() && h.stock {
			w.liveStock(h)
		} else if h.awake() {
			w.announce(h)
			w.claim(h)
			w.finishDefrag(h)
			w.tendPod(h)
			w.tendBackup(h)
			w.live(h)
		}
	}
	w.tickRaft()
	if w.setup.mixed {
		w.raiseVersion()
		w.checkStockIsLetIn()
	}
	w.forgetRivals()
	if w.setup.compares {
		w.settleTruth()
	}
	for _, h := range w.hosts {
		if h.awake() {
			if w.setup.compares {
				w.tendData(h)
			}
			w.openPort(h)
			if w.idle || !w.setup.lazy {
				w.publish(h)
			}
		}
	}
}

func (w *world) turns() {
	w.idle = true
	var busy hostSet
	for _, h := range w.hosts {
		// One that is handed leadership waits for the next round, so that a fault can come between.
		if h.awake() && (h.leads() || h.loop.round != nil) {
			busy |= 1 << h.index
		}
	}
	for _, h := range w.hosts {
		if busy.has(h) && w.decide(h) {
			_ = w.act(h)
			w.idle = false
		}
	}
	if w.idle {
		w.now += idleTime
	} else {
		w.now += stepTime
	}
}

func (w *world) say(format string, args ...any) {
	if w.transcript != nil && w.broken == nil {
		fmt.Fprintf(w.transcript, "%7.2fs  %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

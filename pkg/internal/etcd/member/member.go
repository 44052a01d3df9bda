// Package member embeds etcd in the agent's child process. It serves the peer port, proves that the member is fresh, opens
// the client port when that is safe, and carries out the agent's calls.
package member

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/clientport"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/compare"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/pace"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/settle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// A drain expires, as a hold does, so that a caller that dies does not leave the port closed.
	drainTTL = 10 * time.Second

	// etcd signals neither a promotion nor a first snapshot, so the member polls for them, faster while they are expected.
	fastPoll, slowPoll = 2 * time.Millisecond, 100 * time.Millisecond
	fastPollFor        = 10 * time.Second
)

// member is a running etcd. It opens and drains the client port.
type member struct {
	*child
	embedded *embed.Etcd
	etcd     *etcdserver.EtcdServer
	prover   *prover
	space    *space
	settings state.Settings
	clients  *clientport.Service
	settler  *settle.Settler
	pace     *pace.Tracker
	strain   *strain
	// peers calls the other members' peer ports.
	peers    *agentapi.Client
	comparer *compare.Comparer
	// checked means that the member has passed its check at the start, or needs none.
	checked atomic.Bool
	// clientsGone is closed once the clients of the last drain have gone.
	clientsGone atomic.Pointer[<-chan struct{}]
	prefixes    atomic.Pointer[[]state.PrefixUsage]
	startedAt   time.Time
	changed     wake.Signal

	// portMu is held while the port opens or drains and during a defragmentation, which can take seconds. mu is held only briefly.
	portMu sync.Mutex

	mu           sync.Mutex
	port         *clientport.Port
	drainedUntil time.Time
	draining     bool
	// cordon is the serial of the cordon that the port is closed for.
	cordon      uint64
	stopping    bool
	defrag      state.DefragState
	defraggedAt time.Time
	// defraggedAfter is the compaction that the last defragmentation followed.
	defraggedAfter int64
}

func newMember(c *child, etcd *embed.Etcd, launch process.Launch) *member {
	m := &member{child: c, embedded: etcd, etcd: etcd.Server, space: newSpace(etcd.Server, launch.Dir), settings: launch.Settings, startedAt: time.Now()}
	m.prover = newProver(m.etcd, c.peer, m.space, timing.Of(launch.Settings.Timing).Proof())
	m.settler = settle.New(v3rpc.NewQuotaKVServer(m.etcd), m.etcd.KV(), timing.Of(launch.Settings.Timing).Proof())
	m.pace = pace.NewTracker(timing.Of(launch.Settings.Timing).Slow())
	m.strain = &strain{profile: timing.Of(launch.Settings.Timing), syncDisk: launch.Dir.AwaitDisks}
	agentapi.Pace.Handle(c.peer.own, func(context.Context, rpc.None) (state.Pace, error) { return m.pace.Recent(), nil })
	agentapi.Access.Handle(c.peer.own, func(context.Context, rpc.None) (state.Access, error) { return c.access.current(), nil })
	agentapi.Serves.Handle(c.peer.own, m.serves)
	agentapi.Moved.Accept(c.peer.own, m.NoteMove)
	moveCounter()
	m.peers = agentapi.NewClient(c.host.Credentials, c.host.Ports.Peer, c.Check)
	m.peers.Cluster = func() api.ID { return api.ID(m.etcd.Cluster().ID()) }
	m.comparer = m.newComparer()
	// A new member has no data yet, and what it receives is vouched for by its sender.
	m.checked.Store(launch.FoundingToken != "" || launch.Sponsor.IsValid() || !*launch.Settings.Tuning.WithDefaults().CorruptionChecks.AtStart)
	m.routeComparisons(c.peer.own)
	m.routeArchive(c.peer.own)
	m.clients = clientport.New(clientport.Config{
		Member: m, Etcd: m.etcd, Settler: m.settler, Host: c.host, Settings: m.settings,
		LeasesReusedUntil: m.startedAt.Add(launch.LeaseReuse), ErrorLog: httpLog(),
	})
	m.prefixes.Store(new([]state.PrefixUsage))
	m.changed.Notify() // Epoch 0 is for callers who have seen nothing.
	return m
}

// run opens the client port when it can, and announces changes, until etcd stops.
func (m *member) run() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go m.prover.run(ctx)
	go m.followPrefixes(ctx)
	go m.followLeader(ctx)
	go m.followPace(ctx)
	go m.followStalls(ctx)
	go m.clients.Run(ctx)
	go m.comparer.Run(ctx)
	go m.leaveChecksToEtcd(ctx)
	if !m.checked.Load() {
		go m.checkAtStart(ctx)
	}
	defer m.peers.Close()

	var last process.State
	var members []state.Member
	var leader uint64
	for lastChange := time.Now(); ; {
		leaderChanged := m.etcd.LeaderChangedNotify()
		if err := m.openIfReady(ctx); err != nil {
			return err
		}
		if m.Disowned() && m.openPort() != nil {
			_ = m.drain(ctx, rpc.None{})
		}
		if s, ms, l := m.state(), m.members(), m.etcd.Lead(); s != last || !slices.Equal(ms, members) || l != leader {
			last, members, leader, lastChange = s, ms, l, time.Now()
			m.changed.Notify()
		}
		interval := slowPoll
		if (!last.Serving || !last.Fresh) && time.Since(lastChange) < fastPollFor && m.drainedFor() == 0 {
			interval = fastPoll
		}
		select {
		case <-m.etcd.StopNotify():
			// etcd stops by itself only when it learns of its removal. The agent confirms that with the quorum.
			m.awaitLastClients()
			return nil
		case <-leaderChanged:
		case <-time.After(interval):
		}
	}
}

// openIfReady opens the port once the member is a voter that has just passed the freshness proof. It does not wait for
// etcd's ReadyNotify, which comes 7 s late when the first proposal arrives inside a snapshot.
func (m *member) openIfReady(ctx context.Context) error {
	if !m.portMu.TryLock() {
		return nil
	}
	defer m.portMu.Unlock()
	m.mu.Lock()
	m.followCordon()
	closed := m.port == nil && !m.stopping && !m.Disowned() && m.cordon == 0 && time.Now().After(m.drainedUntil)
	m.mu.Unlock()
	// A learner runs the proof too, until it passes once, because its promotion waits for that.
	if !closed || (!m.votes() || !m.checked.Load()) && m.prover.latest().passed || !m.prover.prove(ctx) {
		return nil
	}
	// Check this after the proof: only then is the member's view of the membership current.
	if !m.votes() || m.policy.Load().Cluster.ID != api.ID(m.etcd.Cluster().ID()) {
		return nil
	}
	if !m.checked.Load() || !m.confirmAccess(ctx) || !m.restoreCompactKey(ctx) {
		return nil
	}
	port, err := m.clients.Open()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.port = port
	return err
}

// followCordon runs under both locks, so that the port is neither opening nor still draining when the cordon is reported.
func (m *member) followCordon() {
	wanted := m.policy.Load().Cordon
	if m.cordon != 0 && wanted == 0 {
		m.drainedUntil = time.Time{}
	}
	if m.cordon = 0; m.port == nil {
		m.cordon = wanted
	}
}

func (m *member) cordonSerial() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cordon
}

func (m *member) votes() bool {
	self := m.etcd.Cluster().Member(m.etcd.MemberID())
	return self != nil && !self.IsLearner
}

func (m *member) holdWrites(ctx context.Context, req state.HoldRequest) error {
	if !req.Value {
		m.clients.Hold.Release()
		return nil
	}
	m.clearCheckpoints(ctx)
	if !m.clients.Hold.Begin(ctx, timing.Of(cmp.Or(req.Timing, m.settings.Timing)).Hold()) {
		return fail.NotYet.Errorf("writes in flight did not finish")
	}
	return nil
}

func (m *member) drain(context.Context, rpc.None) error {
	m.closePort(drainTTL)
	return nil
}

// closePort sends the clients elsewhere, and keeps the port closed for at least that long afterwards.
func (m *member) closePort(closedFor time.Duration) {
	m.portMu.Lock()
	defer m.portMu.Unlock()
	m.mu.Lock()
	port := m.port
	m.port, m.draining = nil, true
	m.mu.Unlock()
	// Tell the gateways the latest membership before they have to choose another member.
	m.changed.Notify()
	if port != nil {
		m.clientsGone.Store(new(port.Drain(timing.Of(m.settings.Timing).Stalled())))
	}
	m.mu.Lock()
	if m.draining = false; closedFor > 0 {
		m.drainedUntil = time.Now().Add(closedFor)
	}
	m.mu.Unlock()
	m.changed.Notify()
}

// awaitLastClients lets a client that has asked for the member's removal have its reply.
func (m *member) awaitLastClients() {
	if gone := m.clientsGone.Load(); gone != nil {
		select {
		case <-*gone:
		case <-time.After(relayTimeout):
		}
	}
}

func (m *member) isDraining() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.draining
}

func (m *member) drainedFor() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cordon != 0 {
		return drainTTL
	}
	return max(time.Until(m.drainedUntil), 0)
}

func (m *member) stop(ctx context.Context, _ rpc.None) error {
	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	err := m.drain(ctx, rpc.None{})
	m.clearCheckpoints(ctx)
	m.clients.Snapshots.Cut.Notify()
	go m.embedded.Close()
	return err
}

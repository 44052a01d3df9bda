package member

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

const (
	// proofLimit is how long kube-apiserver waits for its watch cache before it falls back to etcd.
	proofLimit = 3 * time.Second

	proofInterval = time.Second
	progressRetry = 10 * time.Millisecond
	// proofKey is read and watched, and never written.
	proofKey = "/etcdpivot/freshness"
)

// prover runs kube-apiserver's freshness proof against this member: read the revision
// linearizably, then request progress until a watch has reached it. Callers share each run.
type prover struct {
	etcd  *etcdserver.EtcdServer
	peer  *peerPort
	space *space
	// timeout is how long a caller waits for a proof.
	timeout time.Duration
	watch   mvcc.WatchStream
	kick    chan struct{}

	mu    sync.Mutex
	next  *round
	began time.Time
	last  proof
}

type round struct {
	done   chan struct{}
	passed bool
}

// proof is the result of the latest run, and the time of the last one that passed.
type proof struct {
	passed   bool
	passedAt time.Time
}

func newProver(etcd *etcdserver.EtcdServer, peer *peerPort, space *space, timeout time.Duration) *prover {
	return &prover{etcd: etcd, peer: peer, space: space, timeout: timeout, kick: make(chan struct{}, 1), next: &round{done: make(chan struct{})}}
}

// prove reports whether a run that began after the call has passed.
func (p *prover) prove(ctx context.Context) bool {
	p.mu.Lock()
	r, stuck := p.next, !p.began.IsZero() && time.Since(p.began) > p.timeout
	p.mu.Unlock()
	if stuck {
		return false
	}
	select {
	case p.kick <- struct{}{}:
	default:
	}
	select {
	case <-r.done:
		return r.passed
	case <-ctx.Done():
	case <-time.After(p.timeout):
	}
	return false
}

func (p *prover) latest() proof {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last
}

func (p *prover) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.kick:
		case <-time.After(proofInterval):
		}
		p.mu.Lock()
		r, result := p.next, p.last
		p.next, p.began = &round{done: make(chan struct{})}, time.Now()
		p.mu.Unlock()

		if r.passed = p.attempt(ctx); r.passed {
			result.passedAt = time.Now()
			p.space.refresh(ctx)
		}
		result.passed = r.passed
		p.mu.Lock()
		observeProof(time.Since(p.began), r.passed)
		p.last, p.began = result, time.Time{}
		p.mu.Unlock()
		close(r.done)
	}
}

func (p *prover) attempt(ctx context.Context) bool {
	// Without applied state and a leader, the read would be dropped and time out.
	if !hasApplied(p.etcd) || p.etcd.Lead() == 0 {
		return false
	}
	if p.watch == nil {
		p.awaitLink(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, proofLimit)
	defer cancel()
	for {
		resp, err := p.etcd.Range(ctx, &pb.RangeRequest{Key: []byte(proofKey), CountOnly: true})
		if !errors.Is(err, etcderrors.ErrLeaderChanged) {
			return err == nil && p.watchReaches(ctx, resp.Header.Revision)
		}
	}
}

// awaitLink waits for the raft stream to the leader before the first proof. Applying a snapshot closes the streams, and
// a read whose answer is lost with them is retried only after half a second.
func (p *prover) awaitLink(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout/2)
	defer cancel()
	if p.etcd.Leader() == p.etcd.MemberID() {
		return
	}
	// Without the stream the proof is tried all the same.
	_ = wake.Until(ctx, fastPoll, func() error {
		if !p.peer.linkedTo(p.etcd.Leader()) {
			return errors.New("the leader has no stream open")
		}
		return nil
	})
	// The stream in the other direction cannot be seen from here, and is dialled at about the same time.
	wake.Sleep(ctx, p.timeout/5)
}

func (p *prover) watchReaches(ctx context.Context, revision int64) bool {
	if p.watch == nil {
		// One long-lived watch, like kube-apiserver's: it falls behind when a snapshot is applied.
		watch := p.etcd.Watchable().NewWatchStream()
		if _, err := watch.Watch(ctx, 0, []byte(proofKey), nil, 0); err != nil {
			watch.Close()
			return false
		}
		p.watch = watch
	}
	for {
		p.watch.RequestProgressAll()
		select {
		case resp := <-p.watch.Chan():
			if resp.CompactRevision != 0 {
				p.watch.Close()
				p.watch = nil
				return p.watchReaches(ctx, revision)
			}
			if resp.Revision >= revision {
				return true
			}
		case <-time.After(progressRetry):
		case <-ctx.Done():
			return false
		}
	}
}

type proofMetrics struct {
	lag    prometheus.Gauge
	proofs *prometheus.CounterVec
}

// proofMetricsOnce registers on first use, which keeps these out of the agent's registry.
var proofMetricsOnce = sync.OnceValue(func() proofMetrics {
	return proofMetrics{
		lag: promauto.NewGauge(prometheus.GaugeOpts{
			Name: "etcdpivot_watch_lag_seconds", Help: "How long a watch took to reach the current revision in the last freshness proof. A failed proof counts as 3.",
		}),
		proofs: promauto.NewCounterVec(prometheus.CounterOpts{
			Name: "etcdpivot_freshness_proofs_total", Help: "Freshness proofs by result.",
		}, []string{"result"}),
	}
})

func observeProof(took time.Duration, passed bool) {
	m, result := proofMetricsOnce(), "passed"
	if !passed {
		took, result = proofLimit, "failed"
	}
	m.lag.Set(took.Seconds())
	m.proofs.WithLabelValues(result).Inc()
}

// hasApplied reports whether the member has applied an entry or a snapshot.
func hasApplied(etcd *etcdserver.EtcdServer) bool {
	select {
	case <-etcd.ApplyWait(1):
		return true
	default:
		return false
	}
}

// lastApplied returns the last entry that the member has applied. etcd's own counters stay 0 until an entry follows the
// first snapshot, which in an idle cluster can take 7 s.
func lastApplied(etcd *etcdserver.EtcdServer) (index, term uint64) {
	if index, term = etcd.AppliedIndex(), etcd.Term(); term == 0 && hasApplied(etcd) {
		return schema.ReadConsistentIndex(etcd.Backend().ReadTx())
	}
	return index, term
}

package member

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/compare"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// This file keeps a member whose data differs from serving or spreading it.

const (
	// recheckPause is how soon a member whose data was not vouched for compares it again, as a multiple of the time that took.
	recheckPause, recheckFactor = time.Second, 10
	// refusalPause keeps a leader from sending a snapshot that is refused again and again.
	refusalPause = 10 * time.Second
)

func (m *member) id() api.ID { return api.ID(m.etcd.MemberID()) }

// Disowned reports whether what this member holds is known not to be the cluster's data.
func (m *member) Disowned() bool {
	p := m.policy.Load()
	return p.Yields || p.Differences.Outvoted(m.id())
}

// beginScan prepares a read of the whole database. The context ends when a defragmentation or a stop would have to wait for it.
func (m *member) beginScan(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := m.clients.Snapshots.Cut.Until(ctx, m.clients.Snapshots.Cut.Epoch())
	scan.Prefetch(ctx, m.etcd.Cfg.BackendPath())
	return ctx, cancel
}

func (m *member) newComparer() *compare.Comparer {
	return compare.New(compare.Config{
		Self: m.id(), Checks: m.settings.Tuning.WithDefaults().CorruptionChecks, Changed: m.changed.Notify,
		MarkLimit: timing.Of(m.settings.Timing).MemberReport(),
		Cluster: func() compare.Cluster {
			return compare.Cluster{
				Members: m.members(), Differences: m.policy.Load().Differences, Term: m.etcd.Term(),
				Leads: m.leads() && m.migration() == nil, Alarmed: m.alarmed(state.Corrupt),
			}
		},
		Peer: func(other state.Member) compare.Peer {
			var peer compare.Peer = m
			if other.ID != m.id() {
				peer = remoteMember{m.peers.ToAny(other.Address.String())}
			}
			if !m.checked.Load() {
				return urgent{peer}
			}
			return peer
		},
	})
}

// urgent has a member scan faster, for the check that keeps this one out of service at its start.
type urgent struct{ compare.Peer }

func (u urgent) Sums(ctx context.Context, req state.SumsRequest) (state.Sums, error) {
	req.Urgent = true
	return u.Peer.Sums(ctx, req)
}

type remoteMember struct{ conn rpc.Conn }

func (r remoteMember) Mark(ctx context.Context) (state.Mark, error) {
	return agentapi.Mark.Call(ctx, r.conn, rpc.None{})
}

func (r remoteMember) Sums(ctx context.Context, req state.SumsRequest) (state.Sums, error) {
	return agentapi.Sums.Call(ctx, r.conn, req)
}

func (m *member) routeComparisons(mux *http.ServeMux) {
	agentapi.Mark.Handle(mux, func(ctx context.Context, _ rpc.None) (state.Mark, error) { return m.Mark(ctx) })
	agentapi.Sums.Handle(mux, m.Sums)
	agentapi.Vouch.Accept(mux, func(ctx context.Context, _ rpc.None) error { return m.Vouch(ctx) })
	mux.HandleFunc("GET "+etcdserver.PeerHashKVPath, m.servePeerHashKV)
}

// Mark is the member's part in choosing a revision to compare at.
func (m *member) Mark(ctx context.Context) (state.Mark, error) {
	// The prover's timeout bounds this, where a read would wait for a whole defragmentation.
	notCurrent := fail.NotYet.Errorf("the member cannot prove that it is current")
	err := wake.Until(ctx, slowPoll, func() error {
		switch {
		case m.prover.prove(ctx):
			return nil
		case m.etcd.Lead() == 0:
			return wake.Final(notCurrent)
		}
		return notCurrent
	})
	if err != nil {
		return state.Mark{}, notCurrent
	}
	store, last := m.spaceReport().Store, m.comparer.Last()
	mark := state.Mark{Revision: store.Revision, Compacted: store.Compacted, Doubts: last != nil && last.Differs()}
	if hashes := m.etcd.KV().HashStorage().Hashes(); len(hashes) > 0 {
		newest := hashes[len(hashes)-1]
		mark.Compaction = state.CompactionHash{From: newest.CompactRevision, To: newest.Revision, Hash: newest.Hash}
	}
	return mark, nil
}

// Sums scans the member's data for a comparison.
func (m *member) Sums(ctx context.Context, req state.SumsRequest) (sums state.Sums, err error) {
	began := time.Now()
	cost := scan.CPUTime(func() {
		ctx, cancel := m.beginScan(ctx)
		defer cancel()
		sums, err = scan.Sums(ctx, m.etcd, req)
	})
	m.comparer.Scanned(cost, time.Since(began))
	sums.Cost, sums.Clients = cost, m.clients.ServedLately(m.openPort())
	return sums, err
}

// Vouch refuses if this member's data must not become the source of a backup or of another member.
func (m *member) Vouch(ctx context.Context) error {
	if m.policy.Load().Yields {
		return fail.Unsafe.Errorf("the member's cluster has yielded to another")
	}
	_, err := m.comparer.Vouch(ctx)
	return err
}

// checkAtStart lets the client port open once the member has compared its data with the other voters'.
func (m *member) checkAtStart(ctx context.Context) {
	for ctx.Err() == nil {
		if !m.prover.latest().passed || !m.votes() {
			m.changed.Wait(ctx, m.changed.Epoch(), slowPoll/10)
			continue
		}
		began := time.Now()
		compared, err := m.comparer.Vouch(ctx)
		if compared && err == nil {
			m.checked.Store(true)
			return
		}
		pause := slowPoll
		if err != nil {
			pause = max(recheckPause, recheckFactor*time.Since(began))
		}
		wake.Sleep(ctx, pause)
	}
}

// vouchedSnapshot returns the body of a raft snapshot, which fails unless its sender's data has been vouched for. The comparison
// runs beside the transfer. A sender that cannot compare, such as stock etcd, is believed.
func (m *member) vouchedSnapshot(r *http.Request) io.Reader {
	sender, _, _ := strings.Cut(r.Header.Get("X-PeerURLs"), ",")
	at, _ := netip.ParseAddrPort(strings.TrimPrefix(sender, "https://"))
	verdict, decide := context.WithCancelCause(r.Context())
	go func() {
		err := agentapi.Vouch.Send(verdict, m.peers.ToAny(at.Addr().String()), rpc.None{})
		if fail.Unsafe.Is(err) {
			klog.ErrorS(err, "Refusing a snapshot", "from", at.Addr())
			wake.Sleep(verdict, refusalPause)
			decide(err)
		}
		decide(io.EOF)
	}()
	return io.MultiReader(r.Body, endReader{verdict})
}

// endReader has no bytes, and ends as its context does.
type endReader struct{ context.Context }

func (e endReader) Read([]byte) (int, error) {
	<-e.Done()
	return 0, context.Cause(e)
}

// leaveChecksToEtcd runs etcd's own check while the leader could not act on a comparison: beside stock etcd, and at a lower level.
// It raises CORRUPT, which stops all writes.
func (m *member) leaveChecksToEtcd(ctx context.Context) {
	for *m.settings.Tuning.WithDefaults().CorruptionChecks.AfterCompaction && wake.Sleep(ctx, embed.DefaultCompactHashCheckTime) {
		if p := m.policy.Load(); m.leads() && (p.Migration != nil || p.Level < state.LevelIntegrity) {
			m.etcd.CorruptionChecker().CompactHashCheck()
		}
	}
}

func (m *member) hashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	ctx, cancel := m.beginScan(ctx)
	defer cancel()
	hash, newest, err := scan.HashKV(ctx, m.etcd, req.Revision)
	header := &pb.ResponseHeader{ClusterId: uint64(m.etcd.Cluster().ID()), MemberId: uint64(m.id()), RaftTerm: m.etcd.Term(), Revision: newest}
	return &pb.HashKVResponse{Header: header, Hash: hash.Hash, CompactRevision: hash.CompactRevision, HashRevision: hash.Revision}, err
}

// HashKV answers a client. Like its twin for peers, it replaces a handler that would stall every request for the whole scan.
func (m *member) HashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	switch reply, err := m.hashKV(ctx, req); {
	case errors.Is(err, mvcc.ErrCompacted):
		return nil, rpctypes.ErrGRPCCompacted
	case errors.Is(err, mvcc.ErrFutureRev):
		return nil, rpctypes.ErrGRPCFutureRev
	default:
		return reply, err
	}
}

func (m *member) servePeerHashKV(w http.ResponseWriter, r *http.Request) {
	var req pb.HashKVRequest
	var reply *pb.HashKVResponse
	err := rpc.Peek(r, &req)
	if err == nil {
		reply, err = m.hashKV(r.Context(), &req)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set(agentapi.ClusterHeader, m.etcd.Cluster().ID().String())
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply)
}

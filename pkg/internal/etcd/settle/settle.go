// Package settle ends the wait of the writes that a leader has taken with it. etcd lets them time out after 7 s.
//
// Such a write may still lie in a socket or a queue, and be applied at any later time. So each write is proposed on the condition
// that the fence key is unchanged. After a change of the leader the member writes that key. From then on no old copy can take
// effect, and the member's own store shows whether one already has. docs/design/failover.md has the whole argument.
package settle

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/raft/v3"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// droppedPause is how soon a proposal that raft has refused is made again.
const droppedPause = 10 * time.Millisecond

// ErrUnknown ends a write that may or may not take effect. Its code is Unavailable, on which etcd's client repeats no write.
var ErrUnknown = rpctypes.ErrGRPCTimeoutDueToLeaderFail

// errAbandoned ends the wait for one copy of a write.
var errAbandoned = errors.New("the leader has changed")

// Proposer is the part of etcd's KV service that a Settler proposes through.
type Proposer interface {
	Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)
}

// Settler carries out one member's writes.
type Settler struct {
	etcd  Proposer
	store mvcc.KV
	// retry is how long a write of the fence may take before it is taken for lost too.
	retry time.Duration

	mu      sync.Mutex
	current *batch
}

// batch is the writes that were proposed since the last change of the leader.
type batch struct {
	abandoned context.Context
	abandon   context.CancelFunc
	// waiting is guarded by the Settler's lock.
	waiting int
}

func newBatch() *batch {
	b := &batch{}
	b.abandoned, b.abandon = context.WithCancel(context.Background())
	return b
}

// New returns a Settler for the member that has that store.
func New(etcd Proposer, store mvcc.KV, retry time.Duration) *Settler {
	return &Settler{etcd: etcd, store: store, retry: retry, current: newBatch()}
}

// LeaderChanged settles the writes that are waiting now, in the background. If there is none, nothing is written.
func (s *Settler) LeaderChanged(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.current
	s.current = newBatch()
	go func() {
		defer old.abandon()
		// The fence's round trip also lets the writes finish that have reached the new leader.
		fence := s.position(ctx).fence
		for timedOut := true; timedOut && ctx.Err() == nil && s.waiting(old) > 0; {
			attempt, cancel := context.WithTimeout(ctx, s.retry)
			timedOut = s.moveFence(attempt, fence) != nil && attempt.Err() != nil && s.position(ctx).fence == fence
			cancel()
		}
	}()
}

func (s *Settler) waiting(b *batch) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return b.waiting
}

// await makes one proposal. It returns errAbandoned if the leader has changed and no result has come since.
func await[Reply any](ctx context.Context, s *Settler, propose func(context.Context) (Reply, error)) (Reply, error) {
	s.mu.Lock()
	b := s.current
	b.waiting++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		b.waiting--
	}()
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.abandoned, cancel)()
	for {
		reply, err := propose(attempt)
		// A leader that is handing over refuses its own clients' proposals, before they have entered the log or left the process.
		if err != nil && status.Convert(err).Message() == raft.ErrProposalDropped.Error() && wake.Sleep(attempt, droppedPause) {
			continue
		}
		if err != nil && attempt.Err() != nil && ctx.Err() == nil {
			err = errAbandoned
		}
		return reply, err
	}
}

// Once carries out a write that cannot have a condition, and so is never repeated.
func Once[Reply any](ctx context.Context, s *Settler, propose func(context.Context) (Reply, error)) (Reply, error) {
	reply, err := await(ctx, s, propose)
	if errors.Is(err, errAbandoned) {
		err = ErrUnknown
	}
	return reply, err
}

// Txn carries out a transaction at most once, and through any change of the leader if it can.
func (s *Settler) Txn(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	plain := func(ctx context.Context) (*pb.TxnResponse, error) { return s.etcd.Txn(ctx, txn) }
	switch {
	case !onlyReads(txn.Failure):
		// A copy that fails the added condition would write too.
		return Once(ctx, s, plain)
	case onlyReads(txn.Success):
		for {
			if reply, err := plain(ctx); !errors.Is(err, rpctypes.ErrGRPCLeaderChanged) {
				return reply, err
			}
		}
	}
	for {
		at := s.position(ctx)
		if at.fence == 0 {
			// A condition that the key is absent would come true again if someone deleted it.
			if _, err := Once(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.moveFence(ctx, 0) }); err != nil {
				return Once(ctx, s, plain)
			}
			continue
		}
		reply, err := await(ctx, s, func(ctx context.Context) (*pb.TxnResponse, error) { return s.etcd.Txn(ctx, guarded(txn, at.fence)) })
		switch {
		case errors.Is(err, rpctypes.ErrGRPCTooManyOps), errors.Is(err, rpctypes.ErrGRPCRequestTooLarge):
			// etcd has not proposed it, and may take it without the condition.
			return Once(ctx, s, plain)
		case errors.Is(err, errAbandoned):
			if !s.neverApplies(ctx, txn, at) {
				return nil, ErrUnknown
			}
		case err != nil:
			return nil, err
		case unguard(reply, at.fence):
			return reply, nil
		}
	}
}

// Put is Txn for a put.
func (s *Settler) Put(ctx context.Context, put *pb.PutRequest) (*pb.PutResponse, error) {
	reply, err := s.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}}})
	if err != nil {
		return nil, err
	}
	result := reply.Responses[0].GetResponsePut()
	result.Header = reply.Header
	return result, nil
}

// DeleteRange is Txn for a deletion.
func (s *Settler) DeleteRange(ctx context.Context, deletion *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	reply, err := s.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: deletion}}}})
	if err != nil {
		return nil, err
	}
	result := reply.Responses[0].GetResponseDeleteRange()
	result.Header = reply.Header
	return result, nil
}

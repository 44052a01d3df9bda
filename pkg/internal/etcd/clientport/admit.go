package clientport

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/admission"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/ranges"
)

// This file finds out what each call costs, for admission.

// fewGets is how many single keys a call may read without being measured first. kube-apiserver's transactions read one.
const fewGets = 4

func callOf(ctx context.Context, key []byte) admission.Call {
	return admission.Call{Conn: &connectionOf(ctx).admitted, Key: key}
}

// admit serves a unary call in its turn.
func (s *Service) admit(ctx context.Context, call admission.Call, req any, info *grpc.UnaryServerInfo, serve grpc.UnaryHandler) (any, error) {
	if read, ok := req.(*pb.RangeRequest); ok && len(read.RangeEnd) == 0 {
		return s.get(ctx, call, read, info.Server.(pb.KVServer), serve)
	} else if ok && ranges.Usual(read) {
		reply, err := s.list(ctx, call, read, serve)
		// A compaction has overtaken a read of the newest revision. etcd's own read keeps compactions out.
		if !errors.Is(err, mvcc.ErrCompacted) || read.Revision > 0 {
			return reply, statusOf(err)
		}
	}
	reply, err := s.delegate(ctx, call, req, serve)
	return reply, statusOf(err)
}

// get reads first, because measuring a single key would cost as much. Only a value that must wait is read twice.
func (s *Service) get(ctx context.Context, call admission.Call, req *pb.RangeRequest, kv pb.KVServer, serve grpc.UnaryHandler) (any, error) {
	return admission.Admit(ctx, s.admission, call, func(read *admission.Read) (any, error) {
		result, err := serve(ctx, req)
		if err != nil {
			return nil, err
		}
		reply := result.(*pb.RangeResponse)
		if len(reply.Kvs) == 0 {
			return reply, nil
		}
		// The member has now caught up with all that preceded the call, and etcd has counted it.
		req.Serializable = true
		serve = func(ctx context.Context, _ any) (any, error) { return kv.Range(ctx, req) }
		if err := read.Spend(1, len(reply.Kvs[0].Value)); err != nil {
			return nil, err
		}
		return read.Message(reply)
	})
}

// delegate leaves the call to etcd, once there is room for what it reads.
func (s *Service) delegate(ctx context.Context, call admission.Call, req any, serve grpc.UnaryHandler) (any, error) {
	reads := readsOf(req)
	if len(reads) <= fewGets && !slices.ContainsFunc(reads, func(r *pb.RangeRequest) bool { return len(r.RangeEnd) > 0 }) {
		reads = nil
	}
	return admission.Admit(ctx, s.admission, call, func(read *admission.Read) (any, error) {
		if err := s.measure(ctx, read, reads, req); err != nil {
			return nil, err
		}
		reply, err := serve(ctx, req)
		if err != nil {
			return nil, err
		}
		return read.Message(reply.(proto.Message))
	})
}

// measure spends what etcd will for the reads of a request, and then leaves them to it.
func (s *Service) measure(ctx context.Context, read *admission.Read, reads []*pb.RangeRequest, req any) error {
	var puts []*pb.PutRequest
	if len(reads) > 0 {
		puts = putsOf(req)
	}
	for _, r := range reads {
		// etcd refuses a compacted revision itself, and only if a transaction comes to read it.
		if err := s.ranges.Measure(ctx, read, r); err != nil && !errors.Is(err, mvcc.ErrCompacted) {
			return err
		}
		// A transaction also reads what it has just written.
		for _, put := range puts {
			if !ranges.Covers(r, put.Key) {
				continue
			}
			if err := read.Spend(1, len(put.Value)); err != nil {
				return err
			}
		}
	}
	read.Delegate()
	return nil
}

// putsOf lists the puts of a request, in every branch.
func putsOf(req any) (puts []*pb.PutRequest) {
	switch req := req.(type) {
	case *pb.PutRequest:
		puts = append(puts, req)
	case *pb.TxnRequest:
		for _, op := range slices.Concat(req.Success, req.Failure) {
			puts = append(puts, putsOf(requestOf(op))...)
		}
	}
	return puts
}

// readsOf lists the values that etcd may load for a request, in either branch of a transaction.
func readsOf(req any) (reads []*pb.RangeRequest) {
	switch req := req.(type) {
	case *pb.RangeRequest:
		reads = append(reads, req)
	case *pb.PutRequest:
		if req.PrevKv {
			reads = append(reads, &pb.RangeRequest{Key: req.Key})
		}
	case *pb.DeleteRangeRequest:
		if req.PrevKv {
			reads = append(reads, &pb.RangeRequest{Key: req.Key, RangeEnd: req.RangeEnd})
		}
	case *pb.TxnRequest:
		for _, c := range req.Compare {
			// The value of a single key is dropped again before the next is compared.
			if len(c.RangeEnd) > 0 {
				reads = append(reads, &pb.RangeRequest{Key: c.Key, RangeEnd: c.RangeEnd})
			}
		}
		for _, op := range slices.Concat(req.Success, req.Failure) {
			reads = append(reads, readsOf(requestOf(op))...)
		}
	}
	return reads
}

func requestOf(op *pb.RequestOp) any {
	switch op := op.Request.(type) {
	case *pb.RequestOp_RequestRange:
		return op.RequestRange
	case *pb.RequestOp_RequestPut:
		return op.RequestPut
	case *pb.RequestOp_RequestDeleteRange:
		return op.RequestDeleteRange
	case *pb.RequestOp_RequestTxn:
		return op.RequestTxn
	}
	return nil
}

// keyOf returns the key that tells an operator what a call is about.
func keyOf(req any) []byte {
	switch req := req.(type) {
	case *pb.RangeRequest:
		return sharedPrefix(req.Key, req.RangeEnd)
	case interface{ GetKey() []byte }:
		return req.GetKey()
	case *pb.TxnRequest:
		if len(req.Success) > 0 {
			return keyOf(requestOf(req.Success[0]))
		}
	}
	return nil
}

// sharedPrefix returns what all keys of a range begin with.
func sharedPrefix(key, end []byte) []byte {
	if len(end) == 0 {
		return key
	}
	n := 0
	for n < min(len(key), len(end)) && key[n] == end[n] {
		n++
	}
	if n < len(key) && n == len(end)-1 && key[n]+1 == end[n] {
		n++
	}
	return key[:n]
}

// chargedStream counts each large message against the member's memory, until the client has read it.
type chargedStream struct {
	grpc.ServerStream
	admission *admission.Controller
	conn      *admission.Conn
}

func (s chargedStream) SendMsg(m any) (err error) {
	if message, ok := m.(proto.Message); ok {
		if m, err = s.admission.Charge(s.conn, message); err != nil {
			return err
		}
	}
	return s.ServerStream.SendMsg(m)
}

package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// This file answers etcd's two calls for a hash, whose own handlers would stall every request for the whole scan.

func (m *member) hashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	ctx, cancel := m.beginScan(ctx)
	defer cancel()
	hash, newest, err := scan.HashKV(ctx, m.etcd, req.Revision)
	header := &pb.ResponseHeader{ClusterId: uint64(m.etcd.Cluster().ID()), MemberId: uint64(m.id()), RaftTerm: m.etcd.Term(), Revision: newest}
	return &pb.HashKVResponse{Header: header, Hash: hash.Hash, CompactRevision: hash.CompactRevision, HashRevision: hash.Revision}, err
}

func (m *member) clientHashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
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

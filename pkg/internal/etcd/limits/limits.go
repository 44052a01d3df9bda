// Package limits decides which of etcd's requests a certificate with limits may make. A request without a rule here is refused.
package limits

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The reasons for a refusal. None names a key, because they are logged.
var (
	ErrNoRule   = errors.New("a certificate with limits may not make this call")
	errReadOnly = errors.New("the certificate may only read")
	errOutside  = errors.New("a key lies outside the certificate's prefixes")
	errLease    = errors.New("the lease was not granted to a certificate with these prefixes")
)

// AllowsStream reports whether the stream may be opened. Admit must still see each of its requests.
func AllowsStream(l state.Limits, method string) bool {
	switch method {
	case pb.Maintenance_Snapshot_FullMethodName:
		return l.SnapshotOnly
	case pb.Watch_Watch_FullMethodName, pb.KV_RangeStream_FullMethodName:
		return !l.SnapshotOnly
	case pb.Lease_LeaseKeepAlive_FullMethodName:
		return !l.SnapshotOnly && !l.ReadOnly
	}
	return method == healthpb.Health_Watch_FullMethodName
}

// Admit says why the request is refused, or returns nil. It picks the ID of a lease that is to be granted. keysOf lists a lease's keys.
func Admit(l state.Limits, req any, keysOf func(lease int64) ([][]byte, error)) error {
	s := scope{l, keysOf}
	switch req := req.(type) {
	case *pb.StatusRequest, *pb.MemberListRequest, *healthpb.HealthCheckRequest, *healthpb.HealthListRequest:
		return nil
	case *pb.AlarmRequest:
		return allowIf(req.Action == pb.AlarmRequest_GET)
	case *pb.SnapshotRequest:
		return allowIf(l.SnapshotOnly)
	case *pb.RangeRequest:
		// A backup counts this key to prove that the member is current.
		if l.SnapshotOnly && req.CountOnly && string(req.Key) == state.ProbeKey && len(req.RangeEnd) == 0 {
			return nil
		}
		return s.read(req.Key, req.RangeEnd)
	case *pb.PutRequest:
		return s.put(req)
	case *pb.DeleteRangeRequest:
		return s.write(req.Key, req.RangeEnd)
	case *pb.TxnRequest:
		return cmp.Or(allowIf(!l.SnapshotOnly), s.txn(req))
	case *pb.WatchRequest:
		if create := req.GetCreateRequest(); create != nil {
			return s.read(create.Key, create.RangeEnd)
		}
		return allowIf(req.GetCancelRequest() != nil || req.GetProgressRequest() != nil)
	}
	return s.lease(req)
}

func allowIf(allowed bool) error {
	if allowed {
		return nil
	}
	return ErrNoRule
}

type scope struct {
	state.Limits
	keysOf func(lease int64) ([][]byte, error)
}

// read takes a range as etcd does: no end is one key, and an end of one zero byte is every key from there on.
func (s scope) read(key, end []byte) error {
	covers := func(prefix string) bool {
		limit := []byte(clientv3.GetPrefixRangeEnd(prefix))
		toLast, noLimit := bytes.Equal(end, []byte{0}), bytes.Equal(limit, []byte{0})
		return bytes.HasPrefix(key, []byte(prefix)) && (len(end) == 0 || noLimit || !toLast && bytes.Compare(end, limit) <= 0)
	}
	switch {
	case s.SnapshotOnly:
		return ErrNoRule
	case len(s.Prefixes) > 0 && !slices.ContainsFunc(s.Prefixes, covers):
		return errOutside
	}
	return nil
}

func (s scope) write(key, end []byte) error {
	if s.ReadOnly {
		return errReadOnly
	}
	return s.read(key, end)
}

func (s scope) put(req *pb.PutRequest) error {
	if err := s.write(req.GetKey(), nil); err != nil || req.GetLease() == 0 {
		return err
	}
	return s.owns(req.Lease)
}

// txn checks both branches, and the comparisons too, whose result tells of their keys.
func (s scope) txn(req *pb.TxnRequest) (err error) {
	for _, c := range req.GetCompare() {
		err = cmp.Or(err, s.read(c.GetKey(), c.GetRangeEnd()))
	}
	for _, op := range slices.Concat(req.GetSuccess(), req.GetFailure()) {
		switch op := op.GetRequest().(type) {
		case *pb.RequestOp_RequestRange:
			err = cmp.Or(err, s.read(op.RequestRange.GetKey(), op.RequestRange.GetRangeEnd()))
		case *pb.RequestOp_RequestPut:
			err = cmp.Or(err, s.put(op.RequestPut))
		case *pb.RequestOp_RequestDeleteRange:
			err = cmp.Or(err, s.write(op.RequestDeleteRange.GetKey(), op.RequestDeleteRange.GetRangeEnd()))
		case *pb.RequestOp_RequestTxn:
			err = cmp.Or(err, s.txn(op.RequestTxn))
		default:
			return ErrNoRule
		}
	}
	return err
}

// A lease has no owner in etcd, yet revoking it deletes its keys. Looking at the keys first is not enough, because another client may
// attach one a moment later. So the upper half of a lease's ID is a hash of the prefixes, and a certificate uses only such leases.
func (s scope) leaseTag() int64 {
	text, _ := json.Marshal(slices.Compact(slices.Sorted(slices.Values(s.Prefixes))))
	sum := sha256.Sum256(text)
	return int64(binary.BigEndian.Uint32(sum[:])>>1 | 1)
}

func (s scope) owns(lease int64) error {
	if len(s.Prefixes) > 0 && lease>>32 != s.leaseTag() {
		return errLease
	}
	return nil
}

// ownsWithKeys also refuses one of its own leases to which a client without limits has attached a key outside the prefixes.
func (s scope) ownsWithKeys(lease int64) error {
	if err := s.owns(lease); err != nil || len(s.Prefixes) == 0 {
		return err
	}
	keys, err := s.keysOf(lease)
	for _, key := range keys {
		err = cmp.Or(err, s.read(key, nil))
	}
	return err
}

func (s scope) lease(req any) error {
	if s.SnapshotOnly {
		return ErrNoRule
	}
	switch req := req.(type) {
	case *pb.LeaseTimeToLiveRequest:
		return s.ownsWithKeys(req.ID)
	case *pb.LeaseLeasesRequest:
		return allowIf(len(s.Prefixes) == 0)
	case *pb.LeaseGrantRequest:
		if s.ReadOnly || req.ID != 0 {
			return ErrNoRule
		}
		req.ID = s.leaseTag()<<32 | int64(rand.Uint32())
		return nil
	case *pb.LeaseKeepAliveRequest:
		return cmp.Or(allowIf(!s.ReadOnly), s.owns(req.ID))
	case *pb.LeaseRevokeRequest:
		return cmp.Or(allowIf(!s.ReadOnly), s.ownsWithKeys(req.ID))
	}
	return ErrNoRule
}

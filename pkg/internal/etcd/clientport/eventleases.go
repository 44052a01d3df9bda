package clientport

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/settle"
)

// This file lets kube-apiserver write Events just after a restore, while it still reuses a lease that the restored data lacks.
// Any other client must learn that its lease is gone, because it may take the lease for a lock.

// eventTTL is what kube-apiserver asks for by default: an hour, and the minute in which it reuses the lease.
const eventTTL = time.Hour + time.Minute

// eventKey matches PREFIX/events/NAMESPACE/NAME.
var eventKey = regexp.MustCompile(`^(.*)/events/[^/]+/[^/]+$`)

// defaultPrefix is how kube-apiserver begins its keys, unless it is given another prefix.
const defaultPrefix = "/registry"

// isEvent reports whether the put stores a Kubernetes Event. Outside the default prefix any program may have
// such a key, so there the value must be kube-apiserver's too.
func isEvent(put *pb.PutRequest) bool {
	match := eventKey.FindSubmatch(put.Key)
	if match == nil {
		return false
	}
	if string(match[1]) == defaultPrefix || bytes.HasPrefix(put.Value, []byte(objects.EncryptedMagic)) {
		return true
	}
	var object runtime.Unknown
	var err error
	if encoded, is := bytes.CutPrefix(put.Value, []byte(objects.ProtobufMagic)); is {
		err = object.Unmarshal(encoded)
	} else {
		err = json.Unmarshal(put.Value, &object.TypeMeta)
	}
	return err == nil && object.Kind == "Event" && slices.Contains([]string{"v1", "events.k8s.io/v1"}, object.APIVersion)
}

// eventLeases returns the leases that a request names, or none if it leases any key that is not an Event's.
func eventLeases(req any) (leases []int64) {
	for _, put := range putsOf(req) {
		if put.Lease == 0 {
			continue
		}
		if !isEvent(put) {
			return nil
		}
		leases = append(leases, put.Lease)
	}
	slices.Sort(leases)
	return slices.Compact(leases)
}

// regrantEventLeases grants the leases of a write that has failed for lack of one, and reports whether to make it again.
// Such a write has had no effect. The caller's limits have admitted it, so those leases are its own.
func (s *Service) regrantEventLeases(ctx context.Context, req any, failure error) bool {
	if !errors.Is(failure, rpctypes.ErrGRPCLeaseNotFound) || !time.Now().Before(s.cfg.LeasesReusedUntil) {
		return false
	}
	leases := eventLeases(req)
	for _, id := range leases {
		// Another write may have granted it first. After any other failure, the second attempt gives the client its error.
		_, _ = settle.Once(ctx, s.cfg.Settler, func(ctx context.Context) (*pb.LeaseGrantResponse, error) {
			return v3rpc.NewQuotaLeaseServer(s.cfg.Etcd).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: int64(eventTTL / time.Second)})
		})
	}
	return len(leases) > 0
}

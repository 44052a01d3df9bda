package clientport

import (
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
)

func TestAnEventIsKnownByItsKeyAndOutsideTheDefaultPrefixByItsValue(t *testing.T) {
	inProtobuf := func(kind string) string {
		encoded, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}}).Marshal()
		if err != nil {
			t.Fatal(err)
		}
		return objects.ProtobufMagic + string(encoded)
	}
	for _, c := range []struct {
		key, value string
		want       bool
	}{
		{"/registry/events/default/a", "anything", true},
		{"/kubernetes.io/events/default/a", inProtobuf("Event"), true},
		{"/events/default/a", inProtobuf("Event"), true},
		{"/tenants/a/events/default/a", `{"kind":"Event","apiVersion":"v1"}`, true},
		{"/kubernetes.io/events/default/a", "k8s:enc:kms:v2:name:sealed", true},
		{"/kubernetes.io/events/default/a", inProtobuf("Endpoints"), false},
		{"/kubernetes.io/events/default/a", objects.ProtobufMagic + "\xff", false},
		{"/registry/example.test/events/default/a", `{"kind":"Event","apiVersion":"example.test/v1"}`, false},
		{"/registry/masterleases/10.0.0.1", inProtobuf("Endpoints"), false},
		{"/registry/pods/events/a", "k8s:enc:kms:v2:name:sealed", false},
		{"/registry/events/default/a/lock", "", false},
		{"/locks/events/default/694d7b1f", "", false},
	} {
		if got := isEvent(&pb.PutRequest{Key: []byte(c.key), Value: []byte(c.value)}); got != c.want {
			t.Errorf("%s with %q: got %t", c.key, c.value, got)
		}
	}
}

func TestALeaseIsRegrantedOnlyIfEveryLeasedKeyIsAnEvent(t *testing.T) {
	const event, lock = "/registry/events/default/a", "/locks/a"
	leased := func(key string, lease int64) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Lease: lease}}}
	}
	all := func(ops ...*pb.RequestOp) []*pb.RequestOp { return ops }
	nested := func(op *pb.RequestOp) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Failure: all(op)}}}
	}
	for name, c := range map[string]struct {
		req  any
		want []int64
	}{
		"a put":                          {leased(event, 1).GetRequestPut(), []int64{1}},
		"a put of a lock":                {leased(lock, 1).GetRequestPut(), nil},
		"beside a key without a lease":   {&pb.TxnRequest{Success: all(leased(event, 1), leased(lock, 0))}, []int64{1}},
		"several, each granted once":     {&pb.TxnRequest{Success: all(leased(event, 2), nested(leased(event, 1)), leased(event, 2))}, []int64{1, 2}},
		"a lock in the other branch":     {&pb.TxnRequest{Success: all(leased(event, 1)), Failure: all(leased(lock, 2))}, nil},
		"a lock in a nested transaction": {&pb.TxnRequest{Success: all(leased(event, 1), nested(leased(lock, 1)))}, nil},
		"a revocation":                   {&pb.LeaseRevokeRequest{ID: 1}, nil},
	} {
		if got := eventLeases(c.req); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

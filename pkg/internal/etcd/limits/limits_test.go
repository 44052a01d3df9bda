package limits

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// certificates has each kind of limit. A case lists the names of those that may make its request.
var certificates = map[string]state.Limits{
	"writer": {Prefixes: []string{"a/", "c/"}},
	"reader": {Prefixes: []string{"a/", "c/"}, ReadOnly: true},
	"viewer": {ReadOnly: true},
	"backup": {SnapshotOnly: true},
}

const (
	everyone   = "writer reader viewer backup"
	allReaders = "writer reader viewer"
	nobody     = ""
)

func noKeys(int64) ([][]byte, error) { return nil, nil }

func admits(t *testing.T, name string, req proto.Message, want string) {
	t.Helper()
	for who, limits := range certificates {
		err := Admit(limits, proto.Clone(req), noKeys)
		if allowed := slices.Contains(strings.Fields(want), who); allowed != (err == nil) {
			t.Errorf("%s, by the %s: got %v, and it should be allowed: %t", name, who, err, allowed)
		}
	}
}

// granted returns the ID of a lease that is granted under those limits.
func granted(t *testing.T, limits state.Limits) int64 {
	t.Helper()
	req := &pb.LeaseGrantRequest{TTL: 60}
	if err := Admit(limits, req, noKeys); err != nil || req.ID <= 0 {
		t.Fatalf("the grant has the ID %d: %v", req.ID, err)
	}
	return req.ID
}

func txn(ops ...*pb.RequestOp) *pb.TxnRequest { return &pb.TxnRequest{Success: ops} }

func op(req proto.Message) *pb.RequestOp {
	switch req := req.(type) {
	case *pb.RangeRequest:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: req}}
	case *pb.PutRequest:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: req}}
	case *pb.DeleteRangeRequest:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: req}}
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: req.(*pb.TxnRequest)}}
}

// admitsAnywhere also tries the request in each place of a transaction, with harmless neighbours on both sides.
func admitsAnywhere(t *testing.T, name string, req proto.Message, want string) {
	t.Helper()
	harmless := op(&pb.RangeRequest{Key: []byte("a/1")})
	ops := []*pb.RequestOp{harmless, op(req), harmless}
	admits(t, name, req, want)
	admits(t, name+" on success", &pb.TxnRequest{Success: ops}, want)
	admits(t, name+" on failure", &pb.TxnRequest{Failure: ops}, want)
	admits(t, name+" two levels down", txn(op(&pb.TxnRequest{Failure: []*pb.RequestOp{op(txn(ops...))}}), harmless), want)
}

func watch(create *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}
}

func TestEachRangeComparisonAndWatchMustLieWithinOnePrefix(t *testing.T) {
	for _, c := range []struct {
		name, key, end string
		within         bool
	}{
		{"one key", "a/1", "", true},
		{"a key of the second prefix", "c/1", "", true},
		{"the prefix as a key", "a/", "", true},
		{"the whole prefix", "a/", "a0", true},
		{"a part of the prefix", "a/1", "a/5", true},
		{"a range that ends before it begins", "a/5", "a", true},
		{"another key", "b/1", "", false},
		{"the key before the prefix", "a", "", false},
		{"the key after the prefix", "a0", "", false},
		{"a key that only contains the prefix", "/a/1", "", false},
		{"the prefix in capitals", "A/1", "", false},
		{"no key", "", "", false},
		{"one key too many", "a/", "a0\x00", false},
		{"a range that begins too early", "a", "a0", false},
		{"a range from one prefix to the other", "a/", "c0", false},
		{"every key from the prefix on", "a/", "\x00", false},
		{"every key", "\x00", "\x00", false},
	} {
		key, end := []byte(c.key), []byte(c.end)
		if c.end == "" {
			end = nil
		}
		readers, writers := "viewer", nobody
		if c.within {
			readers, writers = allReaders, "writer"
		}
		compares := []*pb.Compare{{Key: []byte("a/1")}, {Key: key, RangeEnd: end}, {Key: []byte("a/1")}}
		admitsAnywhere(t, "reading "+c.name, &pb.RangeRequest{Key: key, RangeEnd: end}, readers)
		admitsAnywhere(t, "counting "+c.name, &pb.RangeRequest{Key: key, RangeEnd: end, CountOnly: true}, readers)
		admitsAnywhere(t, "comparing "+c.name, &pb.TxnRequest{Compare: compares}, readers)
		admits(t, "watching "+c.name, watch(&pb.WatchCreateRequest{Key: key, RangeEnd: end, PrevKv: true}), readers)
		for _, prevKV := range []bool{false, true} {
			admitsAnywhere(t, "deleting "+c.name, &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: prevKV}, writers)
			if end == nil {
				admitsAnywhere(t, "putting "+c.name, &pb.PutRequest{Key: key, PrevKv: prevKV}, writers)
			}
		}
	}
}

func TestAnAllowedOperationDoesNotHideARefusedOneBeforeIt(t *testing.T) {
	own, other := []byte("a/1"), []byte("b/1")
	for _, allowed := range []proto.Message{
		&pb.RangeRequest{Key: own}, &pb.PutRequest{Key: own}, &pb.DeleteRangeRequest{Key: own}, txn(),
	} {
		admits(t, fmt.Sprintf("a %T after a put outside", allowed), txn(op(&pb.PutRequest{Key: other}), op(allowed)), nobody)
	}
}

func TestAPrefixThatEndsInTheHighestByte(t *testing.T) {
	for _, c := range []struct {
		prefix, key, end string
		want             error
	}{
		{"a\xff", "a\xff", "b", nil},
		{"a\xff", "a\xff", "b\x00", errOutside},
		{"a\xff", "a\xff", "\x00", errOutside},
		// No key follows those of this prefix, so only an open range covers it.
		{"\xff", "\xff", "\x00", nil},
		{"\xff", "\xfe", "\x00", errOutside},
	} {
		req := &pb.RangeRequest{Key: []byte(c.key), RangeEnd: []byte(c.end)}
		if err := Admit(state.Limits{Prefixes: []string{c.prefix}}, req, noKeys); !errors.Is(err, c.want) {
			t.Errorf("%q to %q under %q: got %v, want %v", c.key, c.end, c.prefix, err, c.want)
		}
	}
}

// etcd's store takes an end that is empty and not nil for "every key from there on". Admit takes it for one key, which is
// safe only as long as the decoder never gives such an end.
func TestAnEmptyEndOnTheWireIsNoEnd(t *testing.T) {
	for _, req := range []interface {
		proto.Message
		GetRangeEnd() []byte
	}{&pb.RangeRequest{}, &pb.DeleteRangeRequest{}, &pb.Compare{}, &pb.WatchCreateRequest{}} {
		descriptor := req.ProtoReflect().Descriptor()
		wire := protowire.AppendTag(nil, descriptor.Fields().ByName("range_end").Number(), protowire.BytesType)
		if err := proto.Unmarshal(protowire.AppendBytes(wire, nil), req); err != nil || req.GetRangeEnd() != nil {
			t.Errorf("%s has the end %#v (%v)", descriptor.Name(), req.GetRangeEnd(), err)
		}
	}
}

func TestTheCallsThatUseNoKeysOfTheirOwn(t *testing.T) {
	probe := []byte(state.ProbeKey)
	for name, c := range map[string]struct {
		req  proto.Message
		want string
	}{
		"the status":                    {&pb.StatusRequest{}, everyone},
		"the member list":               {&pb.MemberListRequest{}, everyone},
		"a health check":                {&healthpb.HealthCheckRequest{}, everyone},
		"the list of health checks":     {&healthpb.HealthListRequest{}, everyone},
		"the alarms":                    {&pb.AlarmRequest{Action: pb.AlarmRequest_GET}, everyone},
		"raising an alarm":              {&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE}, nobody},
		"disarming an alarm":            {&pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE}, nobody},
		"a snapshot":                    {&pb.SnapshotRequest{}, "backup"},
		"counting the probe's key":      {&pb.RangeRequest{Key: probe, CountOnly: true}, "viewer backup"},
		"reading the probe's key":       {&pb.RangeRequest{Key: probe}, "viewer"},
		"counting from the probe's key": {&pb.RangeRequest{Key: probe, RangeEnd: []byte{0}, CountOnly: true}, "viewer"},
		"an empty transaction":          {txn(), allReaders},
		"an unknown operation":          {txn(&pb.RequestOp{}), nobody},
		"an unknown request of a watch": {&pb.WatchRequest{}, nobody},
		"cancelling a watch": {
			&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{}}}, everyone,
		},
		"a watch's progress": {
			&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}, everyone,
		},
	} {
		admits(t, name, c.req, c.want)
	}
}

func TestACertificateWithPrefixesUsesOnlyTheLeasesOfThosePrefixes(t *testing.T) {
	admits(t, "a grant", &pb.LeaseGrantRequest{}, "writer")
	admits(t, "a grant with a chosen ID", &pb.LeaseGrantRequest{ID: 7}, nobody)
	admits(t, "a grant with the ID after its last", &pb.LeaseGrantRequest{ID: granted(t, certificates["writer"]) + 1}, nobody)
	admits(t, "the list of all leases", &pb.LeaseLeasesRequest{}, "viewer")
	for name, c := range map[string]struct {
		id  int64
		own bool
	}{
		"its own lease":                      {granted(t, certificates["writer"]), true},
		"one of the same prefixes reordered": {granted(t, state.Limits{Prefixes: []string{"c/", "a/", "c/"}}), true},
		"one of fewer prefixes":              {granted(t, state.Limits{Prefixes: []string{"a/"}}), false},
		"one of the prefixes joined":         {granted(t, state.Limits{Prefixes: []string{"a/c/"}}), false},
		"one that etcd has numbered":         {0x694d7b1f0c3a9d04, false},
	} {
		readers, writers := "viewer", nobody
		if c.own {
			readers, writers = allReaders, "writer"
		}
		admits(t, "reading "+name, &pb.LeaseTimeToLiveRequest{ID: c.id, Keys: true}, readers)
		admits(t, "renewing "+name, &pb.LeaseKeepAliveRequest{ID: c.id}, writers)
		admits(t, "revoking "+name, &pb.LeaseRevokeRequest{ID: c.id}, writers)
		admitsAnywhere(t, "attaching a key to "+name, &pb.PutRequest{Key: []byte("a/1"), Lease: c.id}, writers)
		admitsAnywhere(t, "attaching another key to "+name, &pb.PutRequest{Key: []byte("b/1"), Lease: c.id}, nobody)
	}
	if first, second := granted(t, certificates["writer"]), granted(t, certificates["writer"]); first == second {
		t.Errorf("two grants have the ID %d", first)
	}
}

func TestALeaseWithAKeyOutsideThePrefixesIsNeitherRevokedNorRead(t *testing.T) {
	limits, errTimeout := certificates["writer"], errors.New("timed out")
	id := granted(t, limits)
	for _, c := range []struct {
		keys          [][]byte
		failure, want error
	}{
		{keys: [][]byte{[]byte("a/1"), []byte("c/1")}},
		{keys: [][]byte{[]byte("a/1"), []byte("b/1"), []byte("c/1")}, want: errOutside},
		{failure: errTimeout, want: errTimeout},
	} {
		keysOf := func(int64) ([][]byte, error) { return c.keys, c.failure }
		for _, req := range []proto.Message{&pb.LeaseRevokeRequest{ID: id}, &pb.LeaseTimeToLiveRequest{ID: id}} {
			if err := Admit(limits, req, keysOf); !errors.Is(err, c.want) {
				t.Errorf("%T with the keys %q: got %v, want %v", req, c.keys, err, c.want)
			}
		}
	}
}

// This goes through etcd's own description of its API, and so also covers a call that a newer etcd adds.
func TestEveryOtherCallIsRefused(t *testing.T) {
	ruled := strings.Fields(`Range RangeStream Put DeleteRange Txn Watch Status MemberList Alarm Snapshot
		LeaseGrant LeaseRevoke LeaseKeepAlive LeaseTimeToLive LeaseLeases`)
	services, refused := new(pb.RangeRequest).ProtoReflect().Descriptor().ParentFile().Services(), map[protoreflect.Name]bool{}
	for i := range services.Len() {
		methods := services.Get(i).Methods()
		for j := range methods.Len() {
			method := methods.Get(j)
			if slices.Contains(ruled, string(method.Name())) {
				continue
			}
			request, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
			if err != nil {
				t.Fatal(err)
			}
			admits(t, string(method.Name()), request.New().Interface(), nobody)
			refused[method.Name()] = true
		}
	}
	if !refused["Compact"] || !refused["HashKV"] || !refused["AuthEnable"] {
		t.Errorf("only these calls were tried: %v", refused)
	}
}

func TestWhoMayOpenEachStream(t *testing.T) {
	want := map[string]string{
		pb.Watch_Watch_FullMethodName:          allReaders,
		pb.KV_RangeStream_FullMethodName:       allReaders,
		pb.Lease_LeaseKeepAlive_FullMethodName: "writer",
		pb.Maintenance_Snapshot_FullMethodName: "backup",
		healthpb.Health_Watch_FullMethodName:   everyone,
		"/etcdserverpb.KV/New":                 nobody,
	}
	for method, names := range want {
		for who, limits := range certificates {
			if allowed := slices.Contains(strings.Fields(names), who); AllowsStream(limits, method) != allowed {
				t.Errorf("%s, by the %s: it should be allowed: %t", method, who, allowed)
			}
		}
	}
}

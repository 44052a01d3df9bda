package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// everyRPC lists the full name of each call in etcd's API.
func everyRPC() (methods []string) {
	for _, service := range []grpc.ServiceDesc{pb.KV_ServiceDesc, pb.Watch_ServiceDesc, pb.Lease_ServiceDesc, pb.Cluster_ServiceDesc, pb.Maintenance_ServiceDesc, pb.Auth_ServiceDesc} {
		for _, m := range service.Methods {
			methods = append(methods, "/"+service.ServiceName+"/"+m.MethodName)
		}
		for _, s := range service.Streams {
			methods = append(methods, "/"+service.ServiceName+"/"+s.StreamName)
		}
	}
	return methods
}

// passedRPCs returns the short names of the calls that get past the port and the limits, whatever etcd then makes of them.
func passedRPCs(c *e2e.Cluster, h *sandbox.Host, cfg *tls.Config) (passed []string) {
	key, conn := []byte("app/key"), c.GRPCTo(h, cfg)
	requests := map[string]proto.Message{
		"Range": &pb.RangeRequest{Key: key}, "RangeStream": &pb.RangeRequest{Key: key}, "Put": &pb.PutRequest{Key: key}, "DeleteRange": &pb.DeleteRangeRequest{Key: key},
		"Txn":        &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key}}}}},
		"Watch":      &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: key}}},
		"LeaseGrant": &pb.LeaseGrantRequest{TTL: 60}, "LeaseRevoke": &pb.LeaseRevokeRequest{ID: 7}, "LeaseKeepAlive": &pb.LeaseKeepAliveRequest{ID: 7},
		"LeaseTimeToLive": &pb.LeaseTimeToLiveRequest{ID: 7}, "Compact": &pb.CompactionRequest{Revision: 1},
	}
	for _, method := range everyRPC() {
		name := method[strings.LastIndexByte(method, '/')+1:]
		request := requests[name]
		if request == nil {
			request = &emptypb.Empty{}
		}
		ctx, cancel := context.WithCancel(c.Ctx)
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		if err == nil {
			if _ = stream.SendMsg(request); name != "Watch" {
				_ = stream.CloseSend()
			}
			err = stream.RecvMsg(&emptypb.Empty{})
		}
		if cancel(); status.Code(err) != codes.PermissionDenied && status.Code(err) != codes.Unavailable {
			passed = append(passed, name)
		}
		if name == "Defragment" {
			c.Healthy()
		}
	}
	return slices.Sorted(slices.Values(passed))
}

// agentCalls returns those of a sample that are not refused for the caller's role. They change nothing.
func agentCalls(c *e2e.Cluster, cfg *tls.Config) (allowed []string) {
	const dryRun = `{"understands": ["level 2"], "dryRun": true, `
	client, at := c.HTTPSClient(cfg), c.Leader().Address()
	for _, call := range []struct{ name, path, body string }{
		{"report", "/v1/report", "{}"}, {"change", "/v2/amend", dryRun + `"revoke": {"name": "x"}}`},
		{"revoke admins", "/v2/amend", dryRun + `"revoke": {"admin": true}}`}, {"tokens", "/v2/amend", dryRun + `"addToken": {"id": "x"}}`},
		{"issuer", "/v1/offer-issuer", "{}"}, {"eject", "/v2/eject-files", "[]"}, {"enrol", "/v2/enrol", "{}"},
	} {
		req, _ := http.NewRequestWithContext(c.Ctx, http.MethodPost, api.URL(at, 2382)+call.path, strings.NewReader(call.body))
		if resp, err := client.Do(req); err == nil {
			if resp.Body.Close(); resp.StatusCode == http.StatusOK {
				allowed = append(allowed, call.name)
			}
		}
	}
	return allowed
}

func TestEveryRoleAgainstEveryPortAndCall(t *testing.T) {
	c := e2e.Installed(t, e2e.WithReplicas)
	other := e2e.StartAnother(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	h := c.Host("cp-2")
	revoked, revokedAdmin, revokedHost := c.Issue("old"), adminTLS(c, c.Admin()), c.HostTLS(c.Host("cp-3"))
	c.Run("certs", "revoke", "old")
	c.Run("certs", "rotate", "--admin")
	c.Run("certs", "revoke", "--admin")
	c.Stop(c.Host("cp-3"))
	c.Run("apply", "--reissue", "cp-3")
	c.Must(c.Host("cp-3").Start())
	c.Healthy()

	var all []string
	for _, method := range everyRPC() {
		all = append(all, method[strings.LastIndexByte(method, '/')+1:])
	}
	const look, read = "Alarm MemberList Status ", "Range RangeStream Watch "
	for _, role := range []struct {
		who          string
		cfg          *tls.Config
		ports        []uint16
		rpcs, agents string
	}{
		{"the administrator", adminTLS(c, c.Admin()), []uint16{2379, 2382}, strings.Join(all, " "), "report,change,revoke admins,tokens,issuer,eject"},
		{"a host", c.HostTLS(h), []uint16{2379, 2380, 2382}, strings.Join(all, " "), "report,change"},
		{"a consumer under a revoked name", c.Issue("old"), []uint16{2379}, strings.Join(all, " "), ""},
		{"a prefix", c.Issue("app", "--prefix", "app/"), []uint16{2379}, look + read + "Put DeleteRange Txn LeaseGrant", ""},
		{"a reader", c.Issue("reader", "--read-only"), []uint16{2379}, look + read + "LeaseLeases LeaseTimeToLive", ""},
		{"a prefix's reader", c.Issue("reader", "--read-only", "--prefix", "app/"), []uint16{2379}, look + read, ""},
		{"a backup", c.Issue("backup", "--snapshot-only"), []uint16{2379}, look + "Snapshot", ""},
		{who: "a revoked consumer", cfg: revoked},
		{who: "a revoked administrator", cfg: revokedAdmin},
		{who: "a revoked host", cfg: revokedHost},
		{who: "an expired host", cfg: c.Forge(h, c.HostTLS(h), func(cert *x509.Certificate) { cert.NotAfter = time.Now().Add(-time.Minute) })},
		{who: "another cluster's host", cfg: other.HostTLS(other.Host("cp-2"))},
		{who: "another cluster's administrator", cfg: adminTLS(other, other.Admin())},
		{who: "another cluster's consumer", cfg: other.Issue("app")},
		{who: "no certificate", cfg: e2e.Presenting(&tls.Certificate{})},
	} {
		c.Opens(role.who, role.cfg, role.ports...)
		e2e.Equal(t, "etcd's calls for "+role.who, passedRPCs(c, h, role.cfg), slices.Sorted(strings.FieldsSeq(role.rpcs)))
		e2e.Equal(t, "the agent's calls for "+role.who, strings.Join(agentCalls(c, role.cfg), ","), role.agents)
	}
}

func TestRevocationsReachOpenConnectionsHostsThatWereOffAndRestores(t *testing.T) {
	c := e2e.Installed(t)
	var saved struct{ Location string }
	c.Must(json.Unmarshal([]byte(c.Run("snapshot", "save", "--store", c.Path("by-hand"), "-o", "json")), &saved))
	dir, off := t.TempDir(), c.Follower()
	c.Expect(c.On("cp-1", "certs", "issue", "--name", "cilium", "--out", dir), 0)
	byHost, byRoot := c.ConsumerTLS(dir), c.Issue("cilium")
	open := c.InUse(byHost, c.Leader().Address().String()+":2379", "GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n")
	consumers := func() (states []string) {
		var report struct {
			Consumers []struct {
				Name, State string
				LastUsed    time.Time
			}
		}
		c.Must(json.Unmarshal([]byte(c.Etcdpivot(c.Ctx, "certs", "status", "-o", "json").Stdout), &report))
		for _, consumer := range report.Consumers {
			if consumer.Name == "cilium" {
				states = append(states, fmt.Sprint(consumer.State, ", used: ", !consumer.LastUsed.IsZero()))
			}
		}
		return states
	}
	e2e.Equal(t, "the consumers", consumers(), []string{"Valid, used: true", "Valid, used: false"})

	c.Must(off.Kill())
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "revoke", "cp-1"), 2, "--reissue")
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "revoke", "cilium"), 0, off.Name+" does not answer")
	c.Must(open.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadAll(open); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("its connection is still open")
	}
	again := c.Issue("cilium")
	e2e.Equal(t, "the consumers", consumers(), []string{"Revoked, used: true", "Revoked, used: false", "Valid, used: false"})
	c.LogSays(c.Leader().Name, `"Audit" result="Done" who="admin, key `, `from="10.77.0.2:`, `what="record that the certificates of \"cilium\" are revoked"`,
		`"Audit" result="Refused" who="client cilium, key `, `what="stay connected to the client port"`)

	// Its agent can hear from no other, so only its member can learn of the revocation.
	c.Must(errors.Join(off.BlockInbound(2382), off.BlockOutbound(2382), off.Start()))
	reads := func(cfg *tls.Config) error {
		_, err := pb.NewKVClient(c.GRPCTo(off, cfg)).Range(c.Ctx, &pb.RangeRequest{Key: []byte("key")})
		return err
	}
	c.Eventually(func() error { return reads(again) })
	if reads(byRoot) == nil || reads(byHost) == nil {
		t.Error("the host that was off lets a revoked certificate in")
	}
	c.Must(off.Heal())
	c.Healthy()

	c.Run("restore", "--from", saved.Location, "--yes")
	c.Healthy()
	c.Opens("the revoked certificate", byRoot)
	c.Opens("the next one", again, 2379)
}

func TestTLSPolicyOfEveryPort(t *testing.T) {
	c := e2e.Installed(t)
	const cbc, gcm, chacha = tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
	takes := func(want ...uint16) {
		t.Helper()
		for _, port := range []string{"2379", "2380", "2382"} {
			c.Eventually(func() error {
				got := slices.DeleteFunc([]uint16{cbc, gcm, chacha}, func(suite uint16) bool {
					cfg := c.HostTLS(c.Host("cp-1"))
					cfg.MaxVersion, cfg.CipherSuites = tls.VersionTLS12, []uint16{suite}
					_, err := c.Handshake(cfg, "10.77.0.12:"+port)
					return err != nil
				})
				if !slices.Equal(got, want) {
					return fmt.Errorf("under TLS 1.2 port %s takes %x, want %x", port, got, want)
				}
				return nil
			})
		}
		c.Opens("a host, under TLS 1.3", c.HostTLS(c.Host("cp-1")), 2379, 2380, 2382)
	}
	policy := func(p api.TLS) sandbox.Result { return c.Apply(func(cfg *api.Cluster) { cfg.TLS = p }) }
	takes(gcm, chacha)
	c.Expect(policy(api.TLS{CipherSuites: []string{tls.CipherSuiteName(chacha)}}), 0)
	takes(chacha)
	c.Expect(policy(api.TLS{MinVersion: "VersionTLS13"}), 0)
	takes()
	c.Expect(policy(api.TLS{MinVersion: "VersionTLS11"}), 2, "tls.minVersion")
	c.Expect(policy(api.TLS{CipherSuites: []string{"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"}}), 2, "no AEAD suite for ECDSA")
	c.Healthy()
}

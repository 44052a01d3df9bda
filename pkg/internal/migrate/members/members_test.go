package members

import (
	"context"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// slowMember lists itself, and is still working on its status when the caller's time is up.
type slowMember struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	url    string
	timeUp func()
}

func (m *slowMember) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	self := &pb.Member{ID: 1, Name: "cp-1", PeerURLs: []string{m.url}, ClientURLs: []string{m.url}}
	return &pb.MemberListResponse{Header: &pb.ResponseHeader{}, Members: []*pb.Member{self}}, nil
}

func (m *slowMember) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	m.timeUp()
	<-ctx.Done()
	return nil, ctx.Err()
}

type fakeMember interface {
	pb.ClusterServer
	pb.MaintenanceServer
}

// serve runs the member on loopback, puts its address into url, and returns a client that trusts it.
func serve(t *testing.T, member fakeMember, url *string) Client {
	services := grpc.NewServer()
	pb.RegisterClusterServer(services, member)
	pb.RegisterMaintenanceServer(services, member)
	server := httptest.NewUnstartedServer(services)
	*url, server.EnableHTTP2 = "https://"+server.Listener.Addr().String(), true
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(ca, pki.EncodeCerts(server.Certificate()), 0o600); err != nil {
		t.Fatal(err)
	}
	return Client{Credentials: pki.Credentials{CA: ca}}
}

// troubledMember has a leader, and reports one error.
type troubledMember struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	url, problem string
	alarms       []*pb.AlarmMember
}

func (m *troubledMember) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{}, Leader: 1, Errors: []string{m.problem}}, nil
}

func (m *troubledMember) Alarm(context.Context, *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	return &pb.AlarmResponse{Alarms: m.alarms}, nil
}

func TestAnAlarmIsKnownByTheListAndNotByItsText(t *testing.T) {
	for _, member := range []*troubledMember{
		{problem: "out of space", alarms: []*pb.AlarmMember{{MemberID: 1, Alarm: pb.AlarmType_NOSPACE}}},
		{problem: "false alarm: something else"},
	} {
		client := serve(t, member, &member.url)
		got := client.Ask(t.Context(), Member{ClientURLs: []string{member.url}})
		if got.Problem != member.problem || got.Alarmed != (len(member.alarms) > 0) {
			t.Errorf("with %q and the alarms %v, the member is %+v", member.problem, member.alarms, got)
		}
	}
}

func TestTheCallersOwnTimeoutIsBlamedOnNoMember(t *testing.T) {
	timedOut := errors.New("timed out")
	ctx, end := context.WithCancelCause(t.Context())
	defer end(nil)
	member := &slowMember{timeUp: func() { end(timedOut) }}
	client := serve(t, member, &member.url)
	if cluster, err := client.Read(ctx, []string{member.url}); !errors.Is(err, timedOut) {
		t.Errorf("the read gives %+v and the error %v", cluster.Members, err)
	}
}

// overdue is a context whose deadline has passed, but whose timer has not fired yet.
type overdue struct {
	context.Context
}

func (overdue) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestAFailureJustPastTheDeadlineIsTheCallersTimeout(t *testing.T) {
	timedOut := errors.New("timed out")
	ctx, cancel := context.WithTimeoutCause(t.Context(), 200*time.Millisecond, timedOut)
	defer cancel()
	if _, err := (Client{}).Read(overdue{ctx}, nil); !errors.Is(err, timedOut) {
		t.Errorf("the read gives the error %v", err)
	}
}

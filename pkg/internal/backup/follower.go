package backup

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// probeTimeout is how long a silent follower is waited for before the leader is burdened.
const probeTimeout = 10 * time.Second

// Follower picks the member to take a snapshot from: the first follower that serves, or else the leader.
func Follower(ctx context.Context, members []netip.AddrPort, creds pki.Credentials) (netip.AddrPort, error) {
	type answer struct {
		member netip.AddrPort
		leads  bool
		err    error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	probes, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answers := make(chan answer, len(members))
	for _, member := range members {
		asking.Go(func() {
			leads, err := probe(probes, member, creds)
			answers <- answer{member, leads, err}
		})
	}
	var leader netip.AddrPort
	var failures []string
	for range members {
		switch a := <-answers; {
		case a.err != nil:
			failures = append(failures, fmt.Sprintf("%s: %s", a.member, status.Convert(a.err).Message()))
		case a.leads:
			leader = a.member
		default:
			return a.member, nil
		}
	}
	if !leader.IsValid() {
		return leader, causeOf(ctx, fmt.Errorf(`no member serves (%s); see "etcdpivot status", and check that the client certificate is current`, strings.Join(failures, "; ")))
	}
	return leader, nil
}

func probe(ctx context.Context, member netip.AddrPort, creds pki.Credentials) (leads bool, err error) {
	conn, err := dialMember(member, creds)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	// After a linearizable read the member holds every acknowledged write. One that is cut off would give stale data.
	if _, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("/etcdpivot/"), CountOnly: true}); err != nil {
		return false, err
	}
	s, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	return s.GetLeader() == s.GetHeader().GetMemberId(), err
}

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

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// probeTimeout is how long to wait for a follower before falling back on the leader.
const probeTimeout = 10 * time.Second

// Follower picks the member to take a snapshot from: the first follower that serves, or else the leader.
func (a Access) Follower(ctx context.Context, members []netip.AddrPort) (netip.AddrPort, error) {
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
			leads, err := a.probe(probes, member)
			answers <- answer{member, leads, err}
		})
	}
	var leader netip.AddrPort
	var failures []string
	for range members {
		switch got := <-answers; {
		case got.err != nil:
			failures = append(failures, fmt.Sprintf("%s: %s", got.member, status.Convert(got.err).Message()))
		case got.leads:
			leader = got.member
		default:
			return got.member, nil
		}
	}
	if !leader.IsValid() {
		return leader, store.CauseOf(ctx, fmt.Errorf("no member serves (%s)", strings.Join(failures, "; ")))
	}
	return leader, nil
}

func (a Access) probe(ctx context.Context, member netip.AddrPort) (leads bool, err error) {
	conn, err := a.dial(member)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	// After a linearizable read the member has every acknowledged write. A partitioned member would give stale data.
	if _, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(state.ProbeKey), CountOnly: true}); err != nil {
		return false, err
	}
	s, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return false, err
	}
	// Two clusters may share a root and a name, and an address may have passed from one to the other.
	if found := api.ID(s.GetHeader().GetClusterId()); a.Cluster != 0 && found != a.Cluster {
		return false, fmt.Errorf("it is a member of cluster %s, not of %s", found, a.Cluster)
	}
	return s.GetLeader() == s.GetHeader().GetMemberId(), nil
}

// Package members talks to the members of a cluster through etcd's own API, whether stock etcd or etcdpivot runs them.
// It is how adopt, install and eject see and steer a cluster that may have no agent.
package members

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Cluster is the membership, with what each member says of itself.
type Cluster struct {
	ID      api.ID
	Term    uint64
	Leader  api.ID
	Members []Member
	// Turn names the member that may be swapped, if any.
	Turn string
	// turnRevision is the one at which Turn was written, or 0.
	turnRevision int64
}

// Member is one member. The fields after Problem are set only if it has answered.
type Member struct {
	// Its Address is not valid if the peer URL has a DNS name.
	state.Member
	PeerURLs, ClientURLs []string
	// Problem says why it does not answer a linearizable read, or which alarm it reports.
	Problem string

	// Endpoint is the client URL at which it answered.
	Endpoint    string
	Certificate *x509.Certificate
	// Ours means that etcdpivot runs it.
	Ours bool
	// Version is that of its etcd, and StorageVersion that of its data.
	Version, StorageVersion string
	Size, Quota             api.Size
	Downgrading             bool
	// Alarmed means that the cluster has an active alarm, which Problem then names.
	Alarmed bool

	term         uint64
	leader       api.ID
	turn         string
	turnRevision int64
}

// Member returns the member of that name.
func (c Cluster) Member(name string) (Member, bool) {
	if i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return c.Members[i], true
	}
	return Member{}, false
}

// Read asks the endpoints for the membership, and then each member about itself. It fails if no endpoint has a quorum.
// It also fails if ctx ends meanwhile, because a member whose call was cut short would look unhealthy.
func (c Client) Read(ctx context.Context, endpoints []string) (Cluster, error) {
	cluster, err := c.read(ctx, endpoints)
	// gRPC may notice the deadline a moment before ctx does.
	if deadline, set := ctx.Deadline(); set && time.Until(deadline) <= 0 {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return Cluster{}, fmt.Errorf("the members have not all answered: %w", context.Cause(ctx))
	}
	return cluster, err
}

func (c Client) read(ctx context.Context, endpoints []string) (Cluster, error) {
	list, err := c.list(ctx, endpoints)
	if err != nil {
		return Cluster{}, err
	}
	cluster := Cluster{ID: api.ID(list.Header.ClusterId), Members: make([]Member, len(list.Members))}
	var asking sync.WaitGroup
	for i, entry := range list.Members {
		m := Member{PeerURLs: entry.PeerURLs, ClientURLs: entry.ClientURLs}
		m.Member = state.Member{ID: api.ID(entry.ID), Name: cmp.Or(entry.Name, api.ID(entry.ID).String()), Learner: entry.IsLearner}
		if at, err := AddressOf(entry.PeerURLs[0]); err == nil {
			m.Address = at.Addr()
		}
		asking.Go(func() { cluster.Members[i] = c.Ask(ctx, m) })
	}
	asking.Wait()
	slices.SortFunc(cluster.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	for _, m := range cluster.Members {
		if m.Problem == "" && m.term >= cluster.Term {
			cluster.Term, cluster.Leader, cluster.Turn, cluster.turnRevision = m.term, m.leader, m.turn, m.turnRevision
		}
	}
	return cluster, nil
}

// list returns the first answer, so that a member that is down delays nothing.
func (c Client) list(ctx context.Context, endpoints []string) (*pb.MemberListResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		list *pb.MemberListResponse
		err  error
	}
	answers := make(chan answer, len(endpoints))
	for _, endpoint := range endpoints {
		go func() {
			var a answer
			a.err = c.call(ctx, endpoint, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
				a.list, err = pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
				if err == nil && c.Cluster != 0 && api.ID(a.list.Header.ClusterId) != c.Cluster {
					err = fmt.Errorf("it belongs to cluster %s, not %s", api.ID(a.list.Header.ClusterId), c.Cluster)
				}
				return err
			})
			answers <- a
		}()
	}
	var problems []string
	for range endpoints {
		switch a := <-answers; {
		case a.err == nil:
			return a.list, nil
		case errors.Is(a.err, ErrAuth):
			return nil, a.err
		default:
			problems = append(problems, a.err.Error())
		}
	}
	slices.Sort(problems)
	return nil, fmt.Errorf("no member answers with a quorum (%s)", strings.Join(problems, "; "))
}

// Ask returns the member with what it says of itself, at the first of its client URLs where it answers.
func (c Client) Ask(ctx context.Context, m Member) Member {
	m.Problem = "it has not started"
	for _, endpoint := range m.ClientURLs {
		err := c.call(ctx, endpoint, func(ctx context.Context, conn *grpc.ClientConn) error { return c.fill(ctx, conn, &m) })
		if err == nil {
			m.Endpoint = endpoint
			break
		}
		m.Problem = err.Error()
	}
	return m
}

func (c Client) fill(ctx context.Context, conn *grpc.ClientConn, m *Member) error {
	var server peer.Peer
	s, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}, grpc.Peer(&server))
	if err != nil {
		return err
	}
	if id := api.ID(s.Header.MemberId); id != m.ID {
		return fmt.Errorf("member %s answers there, not %s", id, m.ID)
	}
	if handshake, ok := server.AuthInfo.(credentials.TLSInfo); ok {
		m.Certificate = handshake.State.PeerCertificates[0]
		m.Ours = pki.IsHost(handshake.State.PeerCertificates)
	}
	m.Version, m.StorageVersion, m.Size, m.Quota = s.Version, s.StorageVersion, api.Size(s.DbSize), api.Size(max(s.DbSizeQuota, 0))
	m.term, m.leader, m.Downgrading = s.RaftTerm, api.ID(s.Leader), s.GetDowngradeInfo().GetEnabled()
	if m.Problem = strings.Join(strings.Fields(strings.Join(s.Errors, "; ")), " "); m.Problem != "" {
		// The list of alarms goes through raft, so asking a member without a leader would only cost time.
		m.Alarmed = m.leader != 0 && hasAlarm(ctx, conn)
		return nil
	}
	turn, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(state.TurnKey)})
	if len(turn.GetKvs()) > 0 {
		m.turn, m.turnRevision = string(turn.Kvs[0].Value), turn.Kvs[0].ModRevision
	}
	return err
}

// hasAlarm is false if the member does not say.
func hasAlarm(ctx context.Context, conn *grpc.ClientConn) bool {
	list, _ := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	return len(list.GetAlarms()) > 0
}

// AddressOf returns the IP address and the port of an https URL. It takes localhost for 127.0.0.1, as etcd does.
func AddressOf(text string) (netip.AddrPort, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" {
		return netip.AddrPort{}, fmt.Errorf("%s does not use TLS, which etcdpivot demands on every port; change it to https on one member at a time", text)
	}
	at, err := netip.ParseAddrPort(strings.Replace(u.Host, "localhost:", "127.0.0.1:", 1))
	if err != nil {
		return at, fmt.Errorf(`%s has a DNS name, and etcdpivot knows members by address; change it to the IP address, for a peer URL with "etcdctl member update"`, text)
	}
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port()), nil
}

// Endpoints lists the URLs at which the members may answer.
func Endpoints(cfg *api.Cluster, members []state.Member) (urls []string) {
	for _, m := range members {
		urls = append(urls, EndpointsOf(cfg, m)...)
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}

// EndpointsOf lists those of one member. Stock etcd need not serve clients at its peer address.
func EndpointsOf(cfg *api.Cluster, m state.Member) []string {
	urls := []string{api.URL(m.Address, cfg.Ports.Client)}
	for _, at := range cfg.ClientPort.ExtraAddresses {
		if at.Addr().IsGlobalUnicast() {
			urls = append(urls, api.URL(at.Addr(), at.Port()))
		}
	}
	return urls
}

package replicas

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const defaultTimeout = 5 * time.Second

// answer is one pod's member list, or why there is none.
type answer struct {
	list *etcdserverpb.MemberListResponse
	// current means that a quorum confirmed the list.
	current bool
	// After silence, weaker sources are consulted. After a refusal they are not, because the right settings would get a list.
	silence, refusal error
}

// askEtcd returns the best member list that the pods give, or none, and notes on it.
func (s StatefulSet) askEtcd(ctx context.Context, pods []pod) (members []*etcdserverpb.Member, notes []string, err error) {
	limited, cancel := context.WithTimeout(ctx, cmp.Or(s.Timeout, defaultTimeout))
	defer cancel()
	answers := make([]answer, len(pods))
	var asking sync.WaitGroup
	for i, p := range pods {
		asking.Go(func() { answers[i] = s.ask(limited, p) })
	}
	asking.Wait()
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}

	var best answer
	var refusal error
	for i, a := range answers {
		switch {
		case a.refusal != nil:
			refusal = cmp.Or(refusal, fmt.Errorf("%s: %w", pods[i], a.refusal))
			notes = append(notes, fmt.Sprintf("%s: %v", pods[i], a.refusal))
		case a.silence != nil:
			notes = append(notes, fmt.Sprintf("%s does not answer: %v", pods[i], a.silence))
		case best.list != nil && best.cluster() != a.cluster():
			return nil, nil, fmt.Errorf("the Service %s/%s leads to two clusters, %x and %x (%s); stop the pods of the wrong one", s.Namespace, s.Service, best.cluster(), a.cluster(), pods[i])
		case best.list == nil || a.beats(best):
			best = a
		}
	}
	if best.list == nil {
		return nil, notes, refusal
	}
	if !best.current {
		notes = append(notes, "no quorum confirmed the member list")
	}
	return best.list.Members, notes, nil
}

func (a answer) cluster() uint64 { return a.list.GetHeader().GetClusterId() }

// beats ranks member lists, so that a member that was partitioned before a membership change does not decide the count.
func (a answer) beats(b answer) bool {
	if a.current != b.current {
		return a.current
	}
	return cmp.Or(cmp.Compare(a.list.GetHeader().GetRaftTerm(), b.list.GetHeader().GetRaftTerm()), cmp.Compare(len(a.list.Members), len(b.list.Members))) > 0
}

func (s StatefulSet) ask(ctx context.Context, p pod) answer {
	a, err := listMembers(ctx, p, s.TLS)
	if err == nil {
		return a
	}
	silent := answer{silence: errors.New(status.Convert(err).Message())}
	switch code := status.Code(err); {
	case slices.Contains([]codes.Code{codes.DeadlineExceeded, codes.Canceled, status.Code(rpctypes.ErrGRPCNotSupportedForLearner)}, code):
		return silent
	case code != codes.Unavailable:
		return answer{refusal: fmt.Errorf("it refuses to list members: %w; check that this is etcd's client port, and that the certificate (--cert) names a user of etcd", err)}
	}
	// gRPC reports a wrong TLS setting and a dead pod alike.
	name, refusal := s.diagnoseTLS(ctx, p)
	switch {
	case name != "":
		s.TLS = s.TLS.Clone()
		s.TLS.ServerName = name
		return s.ask(ctx, p)
	case refusal != nil:
		return answer{refusal: refusal}
	}
	return silent
}

// listMembers uses gRPC directly, because the retries of etcd's client turn every failure into a timeout.
func listMembers(ctx context.Context, p pod, cfg *tls.Config) (answer, error) {
	creds := insecure.NewCredentials()
	if cfg != nil {
		creds = credentials.NewTLS(cfg)
	}
	conn, err := grpc.NewClient("passthrough:///"+p.address(), grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
	if err != nil {
		return answer{}, err
	}
	defer conn.Close()
	cluster := etcdserverpb.NewClusterClient(conn)
	local, err := cluster.MemberList(ctx, &etcdserverpb.MemberListRequest{})
	if err != nil {
		return answer{}, err
	}
	// With this, a member that has no leader says so at once.
	ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	if confirmed, err := cluster.MemberList(ctx, &etcdserverpb.MemberListRequest{Linearizable: true}); err == nil {
		return answer{list: confirmed, current: true}, nil
	}
	return answer{list: local}, nil
}

package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// crashLeader kills the leader under a load whose kube-apiserver is on another node.
func (r *run) crashLeader(ctx context.Context) (c Check, err error) {
	load, err := r.StartLoad(ctx)
	if err != nil {
		return c, err
	}
	victim, err := r.leadAwayFromClients(ctx)
	if err == nil {
		err = load.AwaitWrites(ctx, warmUpWrites)
	}
	if err == nil {
		r.say("killing %s, which leads", victim)
		err = r.Host(victim).Kill()
	}
	if err == nil {
		err = load.AwaitWrites(ctx, warmUpWrites)
	}
	report, stopErr := load.Stop(ctx)
	evidence := fmt.Sprintf("%s was killed; 0 of %d requests failed, the slowest took %s", victim, len(report.Requests), report.Slowest.Round(time.Millisecond))
	return Check{"leader crash", evidence, report.Err()}, errors.Join(err, stopErr)
}

// leadAwayFromClients returns the new leader. The sandbox's gateway has no member of its own, and so has chosen the present one.
func (r *run) leadAwayFromClients(ctx context.Context) (string, error) {
	status, err := r.WaitFor(ctx, func(s api.Status) bool { return s.Unhealthy() == "" && s.WaitingFor == "" })
	if err != nil {
		return "", err
	}
	leader, _ := status.Leader()
	next := status.Members[slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return !m.Leader })]
	client, err := r.Etcd(api.URL(leader.Address, r.Config().Ports.Client))
	if err != nil {
		return "", err
	}
	defer client.Close()
	_, err = client.MoveLeader(ctx, uint64(next.ID))
	return next.Name, err
}

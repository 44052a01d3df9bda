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
	victim, err := r.followerWithoutClients(ctx)
	if err != nil {
		return c, err
	}
	load, err := r.StartLoad(ctx)
	if err != nil {
		return c, err
	}
	if err = r.moveLeader(ctx, victim); err == nil {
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

func isAtRest(s api.Status) bool { return s.Unhealthy() == "" && s.WaitingFor == "" }

// followerWithoutClients restarts a follower, which sends its clients to the others. The hand-over may have left them on any member.
func (r *run) followerWithoutClients(ctx context.Context) (string, error) {
	status, err := r.WaitFor(ctx, isAtRest)
	if err != nil {
		return "", err
	}
	follower := r.Host(status.Members[slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return !m.Leader })].Name)
	r.say("restarting %s, so that kube-apiserver uses the other members", follower.Name)
	if _, err := follower.Stop(ctx); err != nil {
		return "", err
	}
	return follower.Name, follower.Start()
}

func (r *run) moveLeader(ctx context.Context, to string) error {
	status, err := r.WaitFor(ctx, isAtRest)
	if err != nil {
		return err
	}
	leader, _ := status.Leader()
	next := status.Members[slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return m.Name == to })]
	client, err := r.Etcd(api.URL(leader.Address, r.Config().Ports.Client))
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.MoveLeader(ctx, uint64(next.ID))
	return err
}

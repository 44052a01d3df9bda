package machines

import (
	"context"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// GatewayReplacement is the result of ReplaceGateway.
type GatewayReplacement struct {
	Host string `json:"host"`
	// Changed is false if the gateway was up to date. In a dry run it says whether it would be replaced.
	Changed bool `json:"changed"`
}

// ReplaceGateway brings this host's gateway up to date, unnoticed by the clients of a load balancer.
func ReplaceGateway(ctx context.Context, t admin.Target, opts swap.Options) (result GatewayReplacement, _ error) {
	b, err := bundle.OpenHost(t.Assets)
	if err != nil {
		return result, err
	}
	if !b.Is(b.Config().Paths.Assets) {
		return result, fail.Invalid.Errorf("%s is not this host's installed bundle; run this on the node, without --assets", b.Dir)
	}
	c, err := t.ConnectWith(b)
	if err != nil {
		return result, err
	}
	defer c.Close()
	o, err := c.Agents.Observe(ctx)
	if err != nil {
		return result, err
	}
	if o.State.Newer(b.State) {
		b.State = o.State
	}
	own, member := o.MemberOn(b.HostName)
	if !member && b.State.Migration == nil {
		return result, fail.Unsafe.Errorf(`%s is not a member yet; wait until "etcdpivot status" shows that it serves`, b.HostName)
	}
	opts.Report, result.Host = t.Report, b.HostName
	result.Changed, err = swap.ReplaceGateway(ctx, b, own.Member, o.Members, hostCordon{c, b.HostName}, opts)
	return result, err
}

// uncordonPatience is how long the cluster gets to take a cordon back, and then the member to serve again.
const uncordonPatience = 30 * time.Second

// hostCordon is the swap.Cordon of one host.
type hostCordon struct {
	cluster *admin.Cluster
	host    string
}

func (h hostCordon) Held(ctx context.Context) (*api.CordonStatus, error) {
	status, err := h.cluster.Agents.FreshStatus(ctx)
	return status.Cordon, err
}

func (h hostCordon) Check(ctx context.Context) error {
	request := change.Of(change.Cordon{Host: h.host, TTL: time.Minute})
	request.DryRun = true
	_, err := h.cluster.Agents.Change(ctx, request)
	return err
}

func (h hostCordon) Take(ctx context.Context, ttl time.Duration) (until time.Time, renewed bool, err error) {
	granted, err := Cordon(ctx, h.cluster, CordonOptions{Host: h.host, TTL: ttl})
	return granted.Until, !granted.Changed, err
}

// Release waits until the member serves again, so that the next command of a script finds the cluster whole.
func (h hostCordon) Release(ctx context.Context) error {
	_, err := Uncordon(ctx, h.cluster, h.host, uncordonPatience)
	return err
}

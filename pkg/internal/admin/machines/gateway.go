package machines

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap"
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
	o, err := t.Observe(ctx, b)
	if err != nil {
		return result, err
	}
	if o.State.Newer(b.State) {
		b.State = o.State
	}
	own, member := o.MemberOn(b.HostName)
	switch {
	case b.State.Migration != nil:
		return result, fail.Unsafe.Errorf("the cluster is being adopted or ejected; finish that first")
	case !member:
		return result, fail.Unsafe.Errorf(`%s is not a member yet; wait until "etcdpivot status" shows that it serves`, b.HostName)
	}
	opts.Report, result.Host = t.Report, b.HostName
	result.Changed, err = swap.ReplaceGateway(ctx, b, own.Member, o.Members, opts)
	return result, err
}

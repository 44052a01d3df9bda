package machines

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// LeaveOptions say who leaves.
type LeaveOptions struct {
	// Host is the bundle's own if it is empty.
	Host string
	// Yes accepts that fewer than a majority of replicas are left, and that consumers that are in use are cut off.
	Yes    bool
	DryRun bool
}

// Left is a host that has left, or in a dry run would.
type Left struct {
	Changed bool     `json:"changed"`
	Host    string   `json:"host"`
	Steps   []string `json:"steps,omitempty"`
}

// hostOrOwn returns the host that a command names, or else the bundle's.
func hostOrOwn(c *admin.Cluster, name string) (string, error) {
	name = cmp.Or(name, c.Bundle.HostName)
	if name == "" {
		return "", fail.Invalid.Errorf("%s is no host's bundle, so name the host", c.Bundle.Dir)
	}
	return name, nil
}

// Leave returns once the host is no member and its bundle is revoked. The cluster finishes by itself if the call is cut short.
func Leave(ctx context.Context, c *admin.Cluster, opts LeaveOptions) (*Left, error) {
	name, err := hostOrOwn(c, opts.Host)
	if err != nil {
		return nil, err
	}
	left, self := &Left{Host: name}, name == c.Bundle.HostName
	if self && c.Agents.IsGone(ctx, name, c.Bundle.State.Enrolment(name).IssuerGeneration, self) {
		return left, nil
	}
	before, err := c.Agents.Observe(ctx)
	if err != nil || before.State.Enrolment(name).Gone {
		return left, err
	}
	var revoked []string
	if before.State.Keeps(name) {
		revoked = append(revoked, name)
	}
	reply, err := c.ChangeRevoking(ctx, before, change.Request{Operations: []change.Operation{change.Leave(name)}, Consent: opts.Yes, DryRun: opts.DryRun}, revoked, opts.Yes)
	left.Changed, left.Steps = true, reply.Steps
	if err != nil || opts.DryRun {
		return left, err
	}
	return left, awaitGone(ctx, c, name, before.State.Enrolment(name).IssuerGeneration)
}

// awaitGone returns once the host's bundle of that generation is revoked.
func awaitGone(ctx context.Context, c *admin.Cluster, host string, generation int) error {
	unheard := errors.New("the leader has yet to act")
	say := func(reason error) {
		if !errors.Is(reason, unheard) {
			c.Report.Progress(reason.Error())
		}
	}
	reason := unheard
	err := wake.UntilSaying(ctx, remote.PollInterval, say, func() error {
		if c.Agents.IsGone(ctx, host, generation, host == c.Bundle.HostName) {
			return nil
		}
		// A host that has been removed sees an outage that the cluster does not have.
		if status, _ := c.Status(ctx); status.WaitingFor != "" && status.Is(api.ConditionAvailable) {
			reason = errors.New(status.WaitingFor)
		}
		return reason
	})
	if err != nil {
		return fmt.Errorf("%w; the cluster goes on removing %s, so keep that machine until leave has succeeded", err, host)
	}
	return nil
}

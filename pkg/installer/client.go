package installer

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// ClientOptions say how to reach a cluster.
type ClientOptions struct {
	// Assets is the admin bundle or a host's. The default is api.DefaultAssets.
	Assets string
	// Join names hosts of the cluster by address or DNS name, if the config has no address that answers.
	Join []string
	// Warn, if set, is told of each problem that does not stop a call, such as a certificate that expires soon.
	Warn func(message string)
	// Progress, if set, is told what a wait is waiting for, each time that changes.
	Progress func(message string)
}

// Client reads a cluster's status. It is safe for concurrent use.
type Client struct{ cluster *admin.Cluster }

// NewClient opens a bundle. The cluster need not be running yet.
func NewClient(ctx context.Context, opts ClientOptions) (*Client, error) {
	if err := checkJoin(opts.Join); err != nil {
		return nil, classify(ctx, err)
	}
	cluster, err := admin.Connect(ctx, admin.Target{Assets: cmp.Or(opts.Assets, api.DefaultAssets), Join: opts.Join, Report: reporter{opts.Warn, opts.Progress}})
	if err != nil {
		return nil, classify(ctx, err)
	}
	return &Client{cluster}, nil
}

// Close ends the connections to the hosts.
func (c *Client) Close() { c.cluster.Close() }

// Status returns the cluster as it was observed after the call began. It fails if no host answers.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	status, err := c.cluster.FreshStatus(ctx)
	return status, classify(ctx, err)
}

// WaitForStage returns the first status in which the stage has begun or passed. It keeps waiting while no host answers.
func (c *Client) WaitForStage(ctx context.Context, stage api.Stage) (api.Status, error) {
	return c.wait(ctx, admin.Goal{Stage: stage})
}

// WaitForCondition returns the first status in which the condition is true. It keeps waiting while no host answers.
func (c *Client) WaitForCondition(ctx context.Context, condition api.ConditionType) (api.Status, error) {
	return c.wait(ctx, admin.Goal{Condition: condition})
}

func (c *Client) wait(ctx context.Context, goal admin.Goal) (api.Status, error) {
	if !slices.Contains(admin.Goals(), goal) {
		return api.Status{}, classify(ctx, fail.Invalid.Errorf("cannot wait for %q; use one of api.Stages or api.ConditionTypes", goal))
	}
	status, err := c.cluster.Wait(ctx, goal)
	return status, classify(ctx, err)
}

// reporter passes a workflow's messages to the caller's functions, either of which may be nil.
type reporter struct{ warn, progress func(string) }

func (r reporter) Warn(message string) {
	if r.warn != nil {
		r.warn(message)
	}
}

func (r reporter) Progress(message string) {
	if r.progress != nil {
		r.progress(message)
	}
}

// Transfer reports nothing, because no call of this package copies a snapshot.
func (reporter) Transfer(string) (update func(done, total int64), finish func()) {
	return func(int64, int64) {}, func() {}
}

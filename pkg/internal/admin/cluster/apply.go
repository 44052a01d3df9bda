// Package cluster holds the workflows for a whole cluster: rendering and applying its config, upkeep, and diagnosis.
package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// ApplyOptions say what Apply changes.
type ApplyOptions struct {
	// Config replaces the running config, unless it is nil.
	Config *ConfigFile
	// Reissue names the nodes whose bundles are revoked and written anew.
	Reissue         []string
	RevokeBootstrap bool
	// Yes accepts that lifting a NOSPACE alarm pauses service, and that a revocation cuts off consumers that are in use.
	Yes    bool
	DryRun bool
}

// Applied is a change that the cluster has accepted, or in a dry run would accept.
type Applied struct {
	Changed bool `json:"changed"`
	// Diff is the unified diff of the config.
	Diff string `json:"diff,omitempty"`
	// Steps are what the planner will do.
	Steps []string `json:"steps,omitempty"`
	// Version is the config's resourceVersion with the change.
	Version uint64 `json:"resourceVersion"`
	// Revoked names the hosts whose bundles stop working at once.
	Revoked []string `json:"revoked,omitempty"`
	// Written are the new bundles, which the user must copy to their hosts.
	Written []bundle.Dir `json:"written,omitempty"`
}

// Apply changes the cluster, and writes the bundles of new nodes if it has the admin bundle.
// If only that writing fails, it returns the result beside the error.
func Apply(ctx context.Context, c *admin.Cluster, opts ApplyOptions) (*Applied, error) {
	cfg := c.Bundle.Config()
	if opts.Config != nil {
		cfg = opts.Config.config
	}
	// The root key is read first, because the cluster would wait for ever for a node that is enrolled but has no bundle.
	enroller, err := render.NewEnroller(c.Bundle, cfg)
	if err != nil {
		return nil, err
	}
	before, err := c.Agents.Observe(ctx)
	if err != nil {
		return nil, err
	}
	request := change.Request{Consent: opts.Yes, DryRun: opts.DryRun}
	var next *api.Cluster
	if opts.Config != nil {
		if next, err = opts.Config.over(&before.State.Config); err != nil {
			return nil, err
		}
		request.Operations = append(request.Operations, change.Configure{Cluster: *next})
	}
	revoked := slices.Clone(opts.Reissue)
	if len(opts.Reissue) > 0 {
		request.Operations = append(request.Operations, change.Reissue(opts.Reissue))
	}
	if opts.RevokeBootstrap {
		request.Operations = append(request.Operations, change.RevokeBootstrap{})
		revoked = append(revoked, api.BootstrapName)
	}
	reply, err := c.ChangeRevoking(ctx, before, request, slices.Concat(revoked, removedNodes(before.State, next)), opts.Yes)
	if err != nil {
		return nil, err
	}
	applied := &Applied{Steps: reply.Steps, Version: reply.State.Config.ResourceVersion, Revoked: revoked}
	if applied.Diff, err = diffOf(before.State.Config, reply.State.Config); err != nil {
		return nil, err
	}
	applied.Changed = reply.Changed
	if opts.DryRun {
		return applied, nil
	}
	applied.Written, err = enroller.WriteNewBundles(reply.State)
	applied.Changed = applied.Changed || len(applied.Written) > 0
	if err != nil {
		return applied, fail.Failed.Errorf("the cluster has the change, but the bundles could not be written: %w; mend that, and apply again", err)
	}
	return applied, nil
}

// diffOf compares configs as the cluster holds them, so that neither a file's layout nor a default that it spells out shows up.
func diffOf(running, next api.Cluster) (string, error) {
	running.ResourceVersion, next.ResourceVersion = 0, 0
	from, fromErr := running.YAML()
	to, toErr := next.YAML()
	if err := cmp.Or(fromErr, toErr); err != nil {
		return "", err
	}
	return difflib.GetUnifiedDiffString(difflib.UnifiedDiff{
		A: slices.Collect(strings.Lines(string(from))), B: slices.Collect(strings.Lines(string(to))), FromFile: "running", ToFile: "new", Context: 3,
	})
}

// WaitForRollout returns once the cluster is UpToDate with the applied change.
func WaitForRollout(ctx context.Context, c *admin.Cluster, applied *Applied) error {
	if _, err := c.Wait(ctx, admin.Goal{Condition: api.ConditionUpToDate, MinVersion: applied.Version}); err != nil {
		return fail.Failed.Errorf("the cluster has the change, but is not up to date: %w", err)
	}
	return nil
}

// removedNodes names the running nodes that next leaves out. A nil next removes none.
func removedNodes(running state.ClusterState, next *api.Cluster) (names []string) {
	for _, n := range running.Config.Nodes {
		if _, stays := cmp.Or(next, &running.Config).Node(n.Name); !stays && running.Enrolment(n.Name).Key == "" {
			names = append(names, n.Name)
		}
	}
	return names
}

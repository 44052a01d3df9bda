package admin

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Consumer is a client certificate that a member has let in, or that a bundle remembers having issued.
type Consumer struct {
	state.Sighting
	// State is Valid, Expired or Revoked. One of a former root counts as revoked.
	State string `json:"state"`
}

const consumerValid = "Valid"

// Consumers merges what the hosts that answer know with what this bundle and the rendered ones beside it do. Each name has its newest last.
func (c *Cluster) Consumers(ctx context.Context, o view.Observation) []Consumer {
	seen := issuedBy(c.Bundle)
	for _, name := range o.State.ExpectedHosts() {
		if c.Bundle.HostName == "" {
			seen = append(seen, render.Out(filepath.Dir(string(c.Bundle.Dir))).Host(name).IssuedSightings()...)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	for answer := range agentapi.AskAll(ctx, c.Agents.Client, remote.Answering(o), agentapi.Sightings, rpc.None{}) {
		seen = append(seen, answer.Reply...)
	}
	return judge(seen, o.State)
}

func issuedBy(b *bundle.Bundle) []state.Sighting {
	seen := b.IssuedSightings()
	job, _ := b.CronJobClient().Load()
	if root, err := pki.ReadCert(b.CAFile()); err == nil && job.Chain != nil && b.Config().Backup.CronJob.Schedule != "" && job.Cert().CheckSignatureFrom(root) == nil {
		id, _ := pki.Identify(append(job.Chain, root), b.Config().Name)
		seen = append(seen, state.Sighting{Certificate: id.Leaf})
	}
	return seen
}

func judge(seen []state.Sighting, d state.ClusterState) []Consumer {
	// Of the entries for one certificate, the latest use comes first and is kept.
	slices.SortFunc(seen, func(a, b state.Sighting) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.IssuedAt.Compare(b.IssuedAt), cmp.Compare(a.Key, b.Key), b.LastUsed.Compare(a.LastUsed))
	})
	consumers := []Consumer{}
	for _, s := range slices.CompactFunc(seen, func(a, b state.Sighting) bool {
		return a.Name == b.Name && a.Key == b.Key && a.IssuedAt.Equal(b.IssuedAt)
	}) {
		id := pki.IdentityOf(s)
		switch access := pki.AccessOf(d); {
		case access.CheckRevoked(id) != nil, access.CheckRoot(id) != nil:
			consumers = append(consumers, Consumer{s, "Revoked"})
		case fault.Now().After(s.NotAfter):
			consumers = append(consumers, Consumer{s, "Expired"})
		default:
			consumers = append(consumers, Consumer{s, consumerValid})
		}
	}
	return consumers
}

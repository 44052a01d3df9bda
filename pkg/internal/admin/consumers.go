package admin

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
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

const ConsumerValid = "Valid"

// Consumers merges what the hosts that answer know with what this bundle and the rendered ones beside it do. Each name has its newest last.
func (c *Cluster) Consumers(ctx context.Context, o view.Observation) []Consumer {
	seen := IssuedBy(c.Bundle)
	for _, name := range o.State.ExpectedHosts() {
		if c.Bundle.HostName == "" {
			seen = append(seen, render.Out(filepath.Dir(string(c.Bundle.Dir))).Host(name).IssuedSightings()...)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, HostTimeout)
	defer cancel()
	for answer := range agentapi.AskAll(ctx, c.Agents.Client, remote.Answering(o), agentapi.Sightings, rpc.None{}) {
		seen = append(seen, answer.Reply...)
	}
	return Judge(seen, o.State)
}

func IssuedBy(b *bundle.Bundle) []state.Sighting {
	seen := b.IssuedSightings()
	job, _ := b.CronJobClient().Load()
	if root, err := pki.ReadCert(b.CAFile()); err == nil && job.Chain != nil && b.Config().Backup.CronJob.Schedule != "" && job.Cert().CheckSignatureFrom(root) == nil {
		id, _ := pki.Identify(append(job.Chain, root), b.Config().Name)
		seen = append(seen, state.Sighting{Certificate: id.Leaf})
	}
	return seen
}

func Judge(seen []state.Sighting, d state.ClusterState) []Consumer {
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
			consumers = append(consumers, Consumer{s, ConsumerValid})
		}
	}
	return consumers
}

// usedLately is how long after its last connection a consumer counts as in use. It covers a job that runs weekly.
const usedLately = 8 * 24 * time.Hour

// ChangeRevoking makes a change that revokes those hosts' bundles. Without consent it refuses if that cuts off a consumer that is in use.
func (c *Cluster) ChangeRevoking(ctx context.Context, before view.Observation, request change.Request, hosts []string, consent bool) (state.ChangeReply, error) {
	var inUse []string
	for _, host := range hosts {
		all, used := c.dependents(ctx, before, host)
		if len(all) > 0 {
			c.Report.Warn(fmt.Sprintf("these clients are cut off when the bundle of %s is revoked: %s; stop them, or give them a certificate from another bundle.",
				host, strings.Join(all, ", ")))
		}
		inUse = append(inUse, used...)
	}
	if len(inUse) == 0 || consent || request.DryRun {
		return c.Agents.Change(ctx, request)
	}
	// The cluster's own refusal comes first, since --yes would not get past that.
	request.DryRun = true
	if reply, err := c.Agents.Change(ctx, request); err != nil || !reply.Changed {
		return reply, err
	}
	return state.ChangeReply{}, fail.Unsafe.Errorf("nothing was changed, because that would cut off %s; move them to another host or certificate, or pass --yes", strings.Join(inUse, ", "))
}

// dependents names the clients of etcd that stop working when the host's bundle is revoked, and those of them that are in use.
func (c *Cluster) dependents(ctx context.Context, o view.Observation, host string) (all, inUse []string) {
	// The connections of a node that has died linger for a while.
	dead := host != api.BootstrapName && o.Host(host).Report == nil
	connected := slices.DeleteFunc(c.Agents.CutOff(ctx, o, host), func(consumer state.Consumer) bool { return !consumer.From.IsValid() })
	for _, consumer := range connected {
		name := fmt.Sprintf("%s (connected from %s)", consumer.Name, consumer.From)
		all = append(all, name)
		if !dead || !slices.Contains(o.State.Addresses(host), consumer.From) {
			inUse = append(inUse, name)
		}
	}
	for _, consumer := range c.Consumers(ctx, o) {
		named := slices.ContainsFunc(connected, func(other state.Consumer) bool { return other.Name == consumer.Name })
		if consumer.Issuer != host || consumer.State != ConsumerValid || named {
			continue
		}
		all = append(all, consumer.Name)
		used := consumer.Connected || fault.Now().Sub(consumer.LastUsed) < usedLately
		if used && (!dead || !slices.Contains(o.State.Addresses(host), consumer.From)) {
			inUse = append(inUse, consumer.Name)
		}
	}
	slices.Sort(all)
	slices.Sort(inUse)
	return slices.Compact(all), slices.Compact(inUse)
}

package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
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
)

// Consumer is a client certificate that a member has let in, or that a bundle remembers having issued.
type Consumer struct {
	state.Sighting
	// State is Valid, Expired or Revoked. One of a former root counts as revoked.
	State string `json:"state"`
}

// ConsumerValid is the State of a certificate that is let in.
const ConsumerValid = "Valid"

// Consumers lists those that the hosts and the bundles know of. Each name has its newest last.
func (c *Cluster) Consumers(ctx context.Context, o view.Observation) []Consumer {
	return consumersAmong(c.clients(ctx, o), o.State)
}

// IssuedConsumers is Consumers for one bundle alone.
func IssuedConsumers(b *bundle.Bundle) []Consumer {
	return consumersAmong(state.ClientsOf(issuedBy(b)), b.State)
}

// clients merges what the hosts that answer know with what this bundle and the rendered ones beside it do.
func (c *Cluster) clients(ctx context.Context, o view.Observation) []state.Client {
	issued := issuedBy(c.Bundle)
	if c.Bundle.HostName == "" {
		for _, name := range o.State.ExpectedHosts() {
			issued = append(issued, render.Out(filepath.Dir(string(c.Bundle.Dir))).Host(name).IssuedSightings()...)
		}
	}
	return append(state.ClientsOf(issued), c.Agents.Clients(ctx, o)...)
}

func issuedBy(b *bundle.Bundle) []state.Sighting {
	seen := b.IssuedSightings()
	job, _ := b.CronJobClient().Load()
	if job.Chain == nil || b.Config().Backup.CronJob.Schedule == "" {
		return seen
	}
	if root, err := pki.ReadCert(b.CAFile()); err == nil && job.Cert().CheckSignatureFrom(root) == nil {
		id, _ := pki.Identify(append(job.Chain, root), b.Config().Name)
		seen = append(seen, state.Sighting{Certificate: id.Leaf})
	}
	return seen
}

// consumersAmong lists each recorded certificate once, with its state.
func consumersAmong(clients []state.Client, d state.ClusterState) []Consumer {
	var seen []state.Sighting
	for _, client := range clients {
		if !client.Unrecorded {
			seen = append(seen, client.Sighting)
		}
	}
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
	if len(hosts) == 0 {
		return c.Agents.Change(ctx, request)
	}
	clients := c.clients(ctx, before)
	var inUse []string
	for _, host := range hosts {
		all, used := dependents(clients, before, host)
		if len(all) > 0 {
			c.Report.Warn(fmt.Sprintf("these clients are cut off when the bundle of %s is revoked: %s; stop them, or give them a certificate from another bundle.",
				host, strings.Join(all, ", ")))
		}
		inUse = append(inUse, used...)
	}
	if len(inUse) == 0 || consent || request.DryRun {
		return c.Agents.Change(ctx, request)
	}
	// The cluster's own refusal comes first, since --yes would not get past that. A timeout would, if it passes by itself.
	request.DryRun = true
	reply, err := c.Agents.ChangeWith(ctx, request, remote.Patience{})
	passes := fail.Locked.Is(err) && remote.TimeLeft(ctx, 0) > 0
	if !passes && !reply.Changed {
		return reply, err
	}
	return state.ChangeReply{}, fail.Unsafe.Errorf("nothing was changed, because that would cut off %s; move them to another host or certificate, or pass --yes", strings.Join(inUse, ", "))
}

// dependents names the clients that stop working when the host's bundle is revoked, and those of them that are in use.
// They have a certificate from its issuer, or connect through its gateway.
func dependents(clients []state.Client, o view.Observation, host string) (all, inUse []string) {
	onHost := func(from netip.Addr) bool { return slices.Contains(o.State.Addresses(host), from) }
	// The connections of a node that has died linger for a while.
	dead := host != api.BootstrapName && o.Host(host).Report == nil
	add := func(name string, from netip.Addr, used bool) {
		all = append(all, name)
		if used && (!dead || !onHost(from)) {
			inUse = append(inUse, name)
		}
	}
	connected := map[string]bool{}
	for _, client := range clients {
		for _, from := range client.Connections {
			if client.Issuer == host || onHost(from) {
				connected[client.Name] = true
				add(fmt.Sprintf("%s (connected from %s)", client.Name, from), from, true)
			}
		}
	}
	for _, c := range consumersAmong(clients, o.State) {
		if c.Issuer == host && c.State == ConsumerValid && !connected[c.Name] {
			add(c.Name, c.From, c.Connected || fault.Now().Sub(c.LastUsed) < usedLately)
		}
	}
	slices.Sort(all)
	slices.Sort(inUse)
	return slices.Compact(all), slices.Compact(inUse)
}

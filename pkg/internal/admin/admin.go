// Package admin is what the workflows behind the commands share: a bundle, the cluster that it reaches, and the waits.
// The workflows are in the packages below it. Each takes options, returns a result, and tells a Reporter what happens
// on the way. Parsing flags and printing results are left to the caller.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Reporter is told what a user should know before a workflow returns.
type Reporter interface {
	// Warn names a problem that does not stop the workflow.
	Warn(message string)
	// Progress says what the workflow is doing or waiting for.
	Progress(message string)
	// Transfer announces a copy of a snapshot. The workflow calls update as the bytes pass, and finish at the end.
	Transfer(label string) (update func(done, total int64), finish func())
}

// Target says which bundle a workflow uses, and where it reports.
type Target struct {
	// Assets is the bundle's directory.
	Assets string
	// Join names hosts to ask besides those in the config.
	Join   []string
	Report Reporter
	// Dial, if set, replaces the network between the workflow and the agents.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Cluster is a running cluster, reached with one bundle. It is safe for concurrent use.
type Cluster struct {
	Target
	Bundle *bundle.Bundle
	Agents *remote.Cluster
}

// Connect opens the bundle. It calls no host, unless the bundle's config is damaged.
func Connect(ctx context.Context, t Target) (*Cluster, error) {
	b, err := t.OpenBundle(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.CheckAdminCertificates(b); err != nil {
		return nil, err
	}
	return t.ConnectWith(b)
}

func (t Target) ConnectWith(b *bundle.Bundle) (*Cluster, error) {
	agents, err := remote.New(b, t.Join)
	if err != nil {
		return nil, err
	}
	agents.Progress = t.Report.Progress
	if t.Dial != nil {
		agents.Client.Dial = t.Dial
	}
	return &Cluster{t, b, agents}, nil
}

// Close ends the connections to the hosts.
func (c *Cluster) Close() { c.Agents.Client.Close() }

// OpenBundle takes the config from the hosts if the bundle's own is damaged, so that the damage cannot prevent a recovery.
func (t Target) OpenBundle(ctx context.Context) (*bundle.Bundle, error) {
	b, damage := bundle.Open(t.Assets)
	if damage == nil {
		return b, nil
	}
	b, err := bundle.Salvage(t.Assets)
	if err != nil {
		return nil, damage
	}
	c, err := t.ConnectWith(b)
	if err != nil {
		return nil, damage
	}
	defer c.Close()
	o, err := c.Agents.Observe(ctx)
	if err != nil {
		t.Report.Progress(fmt.Sprintf("The bundle's config is damaged, and the hosts' own cannot stand in: %v.", err))
		return nil, damage
	}
	t.Report.Warn("the hosts' config stands in for the bundle's: " + damage.Error())
	b.State = o.State
	return b, nil
}

// CheckAdminCertificates refuses an expired admin bundle, and warns of one that expires soon. No agent monitors that bundle.
func (t Target) CheckAdminCertificates(b *bundle.Bundle) error {
	if b.HostName != "" {
		return nil
	}
	certs := b.AdminCertificates()
	for _, cert := range certs {
		if cert.Expired {
			return fail.Invalid.Errorf("%s", cert.Warning())
		}
	}
	WarnOfExpiry(t.Report, certs)
	return nil
}

func WarnOfExpiry(report Reporter, certs []pki.Summary) {
	for _, cert := range certs {
		if cert.Problem != "" && !cert.NotAfter.IsZero() {
			report.Warn(cert.Warning())
		}
	}
}

// DataDirOf returns the directory that the host's agent last used, unless override names another.
func DataDirOf(b *bundle.Bundle, override string) datadir.Dir {
	record, _, _ := b.RecordFile().Read()
	return datadir.Of(b.Config(), b.HostName, cmp.Or(override, record.DataDir))
}

// Observe asks the agents once.
func (t Target) Observe(ctx context.Context, b *bundle.Bundle) (view.Observation, error) {
	c, err := t.ConnectWith(b)
	if err != nil {
		return view.Observation{}, err
	}
	defer c.Close()
	return c.Agents.Observe(ctx)
}

// CallTimeout limits a call to a host that has just answered.
const CallTimeout = 5 * time.Second

// HostTimeout limits one host's part in a certificate workflow.
const HostTimeout = 30 * time.Second

// OpenWithRootKey opens the admin bundle, and refuses a host's.
func (t Target) OpenWithRootKey() (b *bundle.Bundle, root pki.Pair, err error) {
	if b, err = bundle.Open(t.Assets); err != nil {
		return nil, root, err
	}
	if b.HostName != "" {
		return nil, root, fail.Denied.Errorf("%s is the bundle of %s, and this takes the root key; point --assets at the admin bundle", b.Dir, b.HostName)
	}
	root, err = b.LoadRoot(b.Config())
	return b, root, err
}

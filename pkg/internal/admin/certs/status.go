package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Certificates describes the certificates of a bundle and of the cluster's hosts.
type Certificates struct {
	Bundle    []pki.Summary      `json:"bundle"`
	Hosts     []HostCertificates `json:"hosts"`
	Consumers []admin.Consumer   `json:"consumers"`
}

// HostCertificates describes one host's certificates, or says why it could not be asked.
type HostCertificates struct {
	Name         string        `json:"name"`
	Certificates []pki.Summary `json:"certificates,omitempty"`
	Error        string        `json:"error,omitempty"`
}

// Status reads the bundle's certificates and, unless localOnly is set, those of every host.
// If one has expired or cannot be read, or a host does not answer, it returns the result beside the error.
func Status(ctx context.Context, t admin.Target, localOnly bool) (*Certificates, error) {
	b, err := bundle.Open(t.Assets)
	if err != nil {
		return nil, err
	}
	certs := &Certificates{Bundle: b.Certificates(), Hosts: []HostCertificates{}, Consumers: admin.IssuedConsumers(b)}
	var publisherErr, hostsErr error
	if b.HostName != "" {
		publisherErr = certs.addPublisher(ctx, b)
	}
	if !localOnly {
		hostsErr = certs.addHosts(ctx, t, b)
	}
	// An expired certificate comes first, because it is the likely reason why hosts do not answer.
	return certs, cmp.Or(certs.err(), publisherErr, hostsErr)
}

func (c *Certificates) addPublisher(ctx context.Context, b *bundle.Bundle) error {
	cert, err := publisher.ReadCertificate(ctx, b.PublisherTokenFile(), b.Config())
	if cert != nil {
		c.Bundle = append(c.Bundle, pki.Summarize(pki.KindPublisher, cert))
	}
	return err
}

func (c *Certificates) addHosts(ctx context.Context, t admin.Target, b *bundle.Bundle) error {
	answers := map[string][]pki.Summary{}
	outcomes, err := callEachHost(ctx, t, b, func(ctx context.Context, name string, conn rpc.Conn, _ state.ClusterState) (err error) {
		answers[name], err = agentapi.Certificates.Call(ctx, conn, rpc.None{})
		return err
	})
	for _, o := range outcomes {
		holder := HostCertificates{Name: o.name, Certificates: answers[o.name]}
		if o.err != nil {
			holder.Error = o.err.Error()
		}
		c.Hosts = append(c.Hosts, holder)
	}
	if err != nil {
		return err
	}
	cluster, err := t.ConnectWith(b)
	if err != nil {
		return err
	}
	defer cluster.Close()
	o, err := cluster.Agents.Observe(ctx)
	c.Consumers = cluster.Consumers(ctx, o)
	return err
}

// Holders lists the bundle as if it were a host, and then the hosts.
func (c *Certificates) Holders() []HostCertificates {
	return append([]HostCertificates{{Name: "(bundle)", Certificates: c.Bundle}}, c.Hosts...)
}

func (c *Certificates) err() error {
	var errs []error
	for _, h := range c.Holders() {
		if h.Error != "" {
			errs = append(errs, fmt.Errorf(`%s: %s; see "etcdpivot doctor"`, h.Name, h.Error))
		}
		for _, cert := range h.Certificates {
			if cert.Expired || cert.NotAfter.IsZero() {
				errs = append(errs, fmt.Errorf("%s: %s", h.Name, cert.Warning()))
			}
		}
	}
	return errors.Join(errs...)
}

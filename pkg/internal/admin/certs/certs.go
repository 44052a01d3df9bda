// Package certs holds the workflows that show, issue, revoke and rotate certificates, the root included.
package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// hostCall is a workflow's part on one host.
type hostCall func(ctx context.Context, name string, conn rpc.Conn, d state.ClusterState) error

// hostOutcome is how a hostCall went.
type hostOutcome struct {
	name string
	err  error
}

// callEachHost calls one host after another, and goes on past those that fail.
func callEachHost(ctx context.Context, t admin.Target, b *bundle.Bundle, call hostCall) ([]hostOutcome, error) {
	c, err := t.ConnectWith(b)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	o, err := c.Agents.Observe(ctx)
	if err != nil {
		return nil, err
	}
	if !o.State.Cluster.Known() {
		// Until the cluster is founded, only the config names its hosts.
		o.State = o.State.WithConfig(o.State.Config)
	}
	var outcomes []hostOutcome
	for _, name := range o.State.ExpectedHosts() {
		err := errors.New("its agent does not answer")
		if h := o.Host(name); h.Report != nil {
			ctx, cancel := context.WithTimeout(ctx, admin.HostTimeout)
			err = agentapi.StableError(call(ctx, name, c.Agents.Client.To(name, h.Address), o.State))
			cancel()
		}
		outcomes = append(outcomes, hostOutcome{name, err})
	}
	return outcomes, nil
}

// chainExpiry returns when the pair stops working, which is when the first certificate of its chain expires.
func chainExpiry(pair pki.Pair, root *x509.Certificate) time.Time {
	end := root.NotAfter
	for _, cert := range pair.Chain {
		if cert.NotAfter.Before(end) {
			end = cert.NotAfter
		}
	}
	return end.UTC()
}

package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// RotateLeaves gives every host new leaf certificates. It returns the hosts that are done, even if others failed.
func RotateLeaves(ctx context.Context, t Target) (done []string, err error) {
	b, err := bundle.Open(t.Assets)
	if err != nil {
		return nil, err
	}
	return t.rotateHosts(ctx, b, func(ctx context.Context, _ string, conn rpc.Conn, _ state.ClusterState) error {
		return agentapi.RotateLeaves.Send(ctx, conn, rpc.None{})
	})
}

// RotateIssuers is RotateLeaves that replaces each host's issuer too. It needs the admin bundle.
func RotateIssuers(ctx context.Context, t Target) (done []string, err error) {
	b, root, err := t.openWithRootKey()
	if err != nil {
		return nil, err
	}
	return t.rotateHosts(ctx, b, func(ctx context.Context, name string, conn rpc.Conn, d state.ClusterState) error {
		request, err := agentapi.RequestIssuer.Call(ctx, conn, rpc.None{})
		if err != nil {
			return err
		}
		cert, err := root.Grant(request, b.Config().Name, name, pki.AccessOf(d))
		if err != nil {
			return err
		}
		return agentapi.AcceptIssuer.Send(ctx, conn, cert.Raw)
	})
}

// RotateAdmin renews the admin certificate from the root key, even if it has expired.
func RotateAdmin(t Target) (certFile string, notAfter time.Time, err error) {
	b, root, err := t.openWithRootKey()
	if err != nil {
		return "", time.Time{}, err
	}
	pair, err := b.Admin().Rotate(root, pki.Admin(b.Config().Name))
	if err != nil {
		return "", time.Time{}, err
	}
	warnOfExpiry(t.Report, b.AdminCertificates())
	return b.Admin().Cert, chainExpiry(pair, root.Cert()), nil
}

func (t Target) openWithRootKey() (b *bundle.Bundle, root pki.Pair, err error) {
	if b, err = bundle.Open(t.Assets); err != nil {
		return nil, root, err
	}
	if b.HostName != "" {
		return nil, root, fail.Denied.Errorf("%s is the bundle of %s, and this takes the root key; point --assets at the admin bundle", b.Dir, b.HostName)
	}
	root, err = b.LoadRoot(b.Config())
	return b, root, err
}

func (t Target) rotateHosts(ctx context.Context, b *bundle.Bundle, rotate hostCall) (done []string, err error) {
	if err := t.checkAdminCertificates(b); err != nil {
		return nil, err
	}
	outcomes, err := t.callEachHost(ctx, b, rotate)
	if err != nil {
		return nil, err
	}
	var missed agentapi.Unanswered
	for _, o := range outcomes {
		if o.err != nil {
			missed = append(missed, fmt.Sprintf("%s: %v", o.name, o.err))
		} else {
			done = append(done, o.name)
		}
	}
	if len(missed) > 0 {
		return done, errors.New("not every host is done (" + missed.String() + "); mend that, and run this again")
	}
	return done, nil
}

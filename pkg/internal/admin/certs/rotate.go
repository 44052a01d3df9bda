package certs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// RotateLeaves gives every host new leaf certificates. It returns the hosts that are done, even if others failed.
func RotateLeaves(ctx context.Context, t admin.Target) (done []string, err error) {
	b, err := bundle.Open(t.Assets)
	if err != nil {
		return nil, err
	}
	return rotateHosts(ctx, t, b, func(ctx context.Context, _ string, conn rpc.Conn, _ state.ClusterState) error {
		return agentapi.RotateLeaves.Send(ctx, conn, rpc.None{})
	})
}

// RotateIssuers is RotateLeaves that replaces each host's issuer too. It needs the admin bundle.
func RotateIssuers(ctx context.Context, t admin.Target) (done []string, err error) {
	b, root, err := t.OpenWithRootKey()
	if err != nil {
		return nil, err
	}
	var hosts []string
	done, err = rotateHosts(ctx, t, b, func(ctx context.Context, name string, conn rpc.Conn, d state.ClusterState) error {
		hosts = d.ExpectedHosts()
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
	if len(done) > 0 {
		retire(ctx, t, b, formerIssuers(b, hosts, done), `"etcdpivot apply --reissue" revokes a host's older bundles`)
	}
	return done, err
}

// formerIssuers lists what the hosts cannot know: that one of them has missed the rotation, and what each rendered bundle holds and has issued.
func formerIssuers(b *bundle.Bundle, hosts, done []string) (former []state.Retirement) {
	for _, name := range hosts {
		if !slices.Contains(done, name) {
			former = append(former, state.Retirement{Credential: state.Credential{Kind: state.CredentialIssuer, Host: name}})
			continue
		}
		// A host may run from its rendered bundle, which then has a record, and the new issuer.
		rendered := render.Out(filepath.Dir(string(b.Dir))).Host(name)
		_, runs, _ := rendered.RecordFile().Read()
		if r, err := rendered.IssuerRetirement(); err == nil && !runs && r.Host == name {
			former = append(former, r)
		}
	}
	return former
}

// retire has the cluster revoke credentials once they are unused. The rotation is done either way, so a failure is only a warning.
func retire(ctx context.Context, t admin.Target, b *bundle.Bundle, replaced []state.Retirement, cure string) {
	if len(replaced) == 0 {
		return
	}
	c, err := t.ConnectWith(b)
	if err == nil {
		defer c.Close()
		_, err = remote.AskAny(ctx, c.Agents, agentapi.Retire, replaced)
	}
	if err != nil {
		t.Report.Warn(fmt.Sprintf("the cluster could not be told what has been replaced (%v), so that stays valid; %s.", err, cure))
	}
}

// RotateAdmin renews the admin certificate from the root key, even if it has expired.
func RotateAdmin(ctx context.Context, t admin.Target) (certFile string, notAfter time.Time, err error) {
	b, root, err := t.OpenWithRootKey()
	if err != nil {
		return "", time.Time{}, err
	}
	former, _ := pki.ReadCert(b.Admin().Cert)
	pair, err := b.Admin().Rotate(root, pki.Admin(b.Config().Name))
	if err != nil {
		return "", time.Time{}, err
	}
	admin.WarnOfExpiry(t.Report, b.AdminCertificates())
	// A bundle that has never seen its cluster has nobody to tell.
	if pin, _ := b.PinFile().ReadOrZero(); former != nil && !pki.Expired(former) && (pin.Lineage != 0 || b.State.Cluster.Known() || len(t.Join) > 0) {
		retire(ctx, t, b, []state.Retirement{bundle.RetirementOf(state.CredentialLeaf, "", former)}, `run "etcdpivot certs revoke --admin" once it answers`)
	}
	return b.Admin().Cert, chainExpiry(pair, root.Cert()), nil
}

func rotateHosts(ctx context.Context, t admin.Target, b *bundle.Bundle, rotate hostCall) (done []string, err error) {
	if err := t.CheckAdminCertificates(b); err != nil {
		return nil, err
	}
	outcomes, err := callEachHost(ctx, t, b, rotate)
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

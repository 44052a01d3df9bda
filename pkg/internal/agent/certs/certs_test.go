package certs

import (
	"crypto/x509"
	"net/netip"
	"os"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func newManager(t *testing.T) *Manager {
	return &Manager{Store: hosttest.New(t), Publisher: func() *x509.Certificate { return nil }, Changed: func() {}}
}

func TestFailedRenewalStopsOnlyAHostThatCannotServe(t *testing.T) {
	m, addr := newManager(t), netip.MustParseAddr("127.0.0.2")
	hosttest.Must(t, m.Renew(addr))
	if len(m.Problems()) != 0 {
		t.Errorf("a new bundle has the problems %q", m.Problems())
	}
	hosttest.Must(t, os.Remove(m.Store.Bundle.Issuer().Key))
	if err := m.Renew(addr); err != nil || len(m.Problems()) == 0 {
		t.Errorf("without the issuer's key: %v, and the problems %q", err, m.Problems())
	}
	if m.Renew(netip.MustParseAddr("127.0.0.9")) == nil {
		t.Error("the host would start at an address that it has no certificate for")
	}
}

func TestOnlyTheAdministratorRotatesAnIssuer(t *testing.T) {
	m := newManager(t)
	asHost := agentapi.WithCaller(t.Context(), pki.Identity{Role: pki.RoleHost})
	if _, err := m.requestIssuer(asHost, rpc.None{}); !fail.Denied.Is(err) || !fail.Denied.Is(m.acceptIssuer(asHost, nil)) {
		t.Errorf("a host was not refused: %v", err)
	}
	_, err := m.requestIssuer(agentapi.WithCaller(t.Context(), pki.Identity{Role: pki.RoleAdmin}), rpc.None{})
	hosttest.Must(t, err)
}

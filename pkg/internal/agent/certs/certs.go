// Package certs renews a host's certificates, and answers the calls of "etcdpivot certs".
package certs

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// The certificates are checked at this interval, or that often in their lifetime if they are short-lived.
const checkInterval, checksPerLifetime = 5 * time.Second, 30

// Manager owns the host's certificates.
type Manager struct {
	Store *hoststate.Store
	// Publisher returns the client certificate of the host's kubeconfig, or nil.
	Publisher func() *x509.Certificate
	// Changed is called when the host's report has changed.
	Changed func()

	mu sync.Mutex
	// problems are those that need a person. None of them stops a running member.
	problems []problem.Problem
	trust    state.Trust
	consent  state.Consent
	replaced []state.Retirement
	// refusedAt is when the host last made new leaves because its own were refused.
	refusedAt time.Time

	rotating sync.Mutex
	// nextKey is the key of a requested issuer. It is written only once the root has signed it, so a crash before that leaves nothing behind.
	nextKey crypto.Signer
}

// Problems returns the notes for the host's report.
func (m *Manager) Problems() []problem.Problem {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.problems
}

// Trust returns that part of the host's report. It reads no file, since the disk may hang.
func (m *Manager) Trust() state.Trust {
	m.mu.Lock()
	defer m.mu.Unlock()
	trust := m.trust
	if time.Now().Before(m.consent.Until) {
		trust.Consent = m.consent.Root
	}
	return trust
}

// Renew makes the leaves current. It fails only if the host cannot serve at addr with those that it has,
// so that a full or read-only disk does not stop a member whose certificate is merely due.
func (m *Manager) Renew(addr netip.Addr) error {
	if err := m.ensureLeaves(addr); err != nil && !m.Store.Bundle.CanServeAt(addr) {
		return err
	}
	return nil
}

// certificates describes those of the bundle, and the publisher's.
func (m *Manager) certificates() []pki.Summary {
	all := m.Store.Bundle.Certificates()
	if cert := m.Publisher(); cert != nil {
		all = append(all, pki.Summarize(pki.KindPublisher, cert))
	}
	return all
}

// ensureLeaves also notes for status what needs a person.
func (m *Manager) ensureLeaves(addr netip.Addr) error {
	var problems []problem.Problem
	d := m.Store.State()
	err := errors.Join(m.Store.Bundle.FollowRoots(d), m.Store.Bundle.EnsureLeaves(addr, d.Config.Certificates.Lifetime, bundle.ServerNames(&d.Config)...))
	trust := m.Store.Bundle.Trust(d.Rotation)
	consent, _ := m.Store.Bundle.ConsentFile().ReadOrZero()
	replaced := m.readReplaced(d)
	if err != nil {
		problems = append(problems, problem.LeafInvalid.Blaming(err).Full().After("its certificates cannot be renewed: "))
	}
	for _, cert := range m.certificates() {
		if cert.Problem != "" {
			problems = append(problems, cert.AsProblem())
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.problems, m.trust, m.consent, m.replaced = problems, trust, consent, replaced
	return err
}

// KeepRenewing runs until stop is called. It outlasts ctx, since a member that is being stopped still makes connections.
func (m *Manager) KeepRenewing(ctx context.Context, addr netip.Addr) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		for {
			epoch := m.Store.Adopted.Epoch()
			if err := m.ensureLeaves(addr); err != nil {
				klog.V(1).InfoS("Cannot renew the certificates", "reason", err)
			}
			// Polling, unlike a timer, survives a step of the clock and repairs an overwritten file.
			pause := min(checkInterval, time.Duration(m.Store.State().Config.Certificates.Lifetime)/checksPerLifetime)
			if !m.Store.Adopted.Wait(ctx, epoch, pause) {
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// Route adds the calls to the agent's API.
func (m *Manager) Route(mux *http.ServeMux) {
	agentapi.Certificates.Handle(mux, func(context.Context, rpc.None) ([]pki.Summary, error) { return m.certificates(), nil })
	agentapi.Issuer.Handle(mux, func(context.Context, rpc.None) (chain [][]byte, _ error) {
		issuer, err := m.Store.Bundle.Issuer().Load()
		for _, cert := range issuer.Chain {
			chain = append(chain, cert.Raw)
		}
		return chain, err
	})
	agentapi.RotateLeaves.Accept(mux, m.rotateLeaves)
	agentapi.RequestIssuer.Handle(mux, m.requestIssuer)
	agentapi.AcceptIssuer.Accept(mux, m.acceptIssuer)
	agentapi.Retire.Accept(mux, m.retire)
}

func (m *Manager) rotateLeaves(context.Context, rpc.None) error {
	cfg := m.Store.State().Config
	if err := m.Store.Bundle.RotateLeaves(m.Store.Record().Address, cfg.Certificates.Lifetime, bundle.ServerNames(&cfg)...); err != nil {
		return err
	}
	klog.InfoS("Rotated the leaf certificates")
	defer m.Changed()
	return m.ensureLeaves(m.Store.Record().Address)
}

func (m *Manager) mayRotateIssuers(ctx context.Context) error {
	if agentapi.CallerOf(ctx).Role != pki.RoleAdmin {
		return fail.Denied.Errorf("rotating an issuer takes the admin bundle; point --assets at it")
	}
	if m.Store.State().Rotation != nil {
		return fail.Unsafe.Errorf(`the root is being replaced; run "etcdpivot certs rotate --root --finish" first`)
	}
	return nil
}

func (m *Manager) requestIssuer(ctx context.Context, _ rpc.None) (pki.IssuerRequest, error) {
	if err := m.mayRotateIssuers(ctx); err != nil {
		return nil, err
	}
	issuer, err := m.Store.Bundle.Issuer().Load()
	if err != nil {
		return nil, err
	}
	m.rotating.Lock()
	defer m.rotating.Unlock()
	if m.nextKey == nil {
		key, err := pki.NewKey()
		if err != nil {
			return nil, err
		}
		m.nextKey = key
	}
	return issuer.RequestIssuer(m.nextKey)
}

func (m *Manager) acceptIssuer(ctx context.Context, der []byte) error {
	if err := m.mayRotateIssuers(ctx); err != nil {
		return err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return fail.Invalid.Errorf("the new issuer is unreadable: %w", err)
	}
	m.rotating.Lock()
	defer m.rotating.Unlock()
	fault.Point("before-issuer")
	if err := m.Store.Bundle.AcceptIssuer(cert, m.nextKey); err != nil {
		return err
	}
	fault.Point("after-issuer")
	m.nextKey = nil
	klog.InfoS("Rotated the issuer", "notAfter", cert.NotAfter)
	defer m.Changed()
	return m.ensureLeaves(m.Store.Record().Address)
}

package agent

import (
	"context"
	"crypto"
	"crypto/x509"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// looksPerLifetime bounds how late a short-lived certificate is renewed.
const looksPerLifetime = 30

// nextIssuer is the key that the host has offered. It is never written until the root has
// signed it, so a crash before that leaves nothing behind.
type nextIssuer struct {
	mu  sync.Mutex
	key crypto.Signer
}

// renew makes the leaves current. It fails only if the host cannot serve at addr with those that it has,
// so that a full or read-only disk does not stop a member whose certificate is merely due.
func (a *Agent) renew(addr netip.Addr) error {
	if err := a.ensureLeaves(addr); err != nil && !a.bundle.CanServeAt(addr) {
		return err
	}
	return nil
}

// certificates describes those of the bundle, and the publisher's.
func (a *Agent) certificates() []pki.Summary {
	all := a.bundle.Certificates()
	if cert := a.publisher.Certificate(); cert != nil {
		all = append(all, pki.Summarize(pki.KindPublisher, cert))
	}
	return all
}

// ensureLeaves also notes for status what needs a person.
func (a *Agent) ensureLeaves(addr netip.Addr) error {
	var notes []string
	cfg := a.State().Config
	err := a.bundle.EnsureLeaves(addr, cfg.Certificates.Lifetime, bundle.ServiceNames(cfg.Publish)...)
	if err != nil {
		notes = append(notes, "its certificates cannot be renewed: "+err.Error())
	}
	for _, cert := range a.certificates() {
		if cert.Problem != "" {
			notes = append(notes, cert.Warning())
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.upkeep = notes
	return err
}

// keepRenewing outlasts ctx, since a member that is being stopped still makes connections.
func (a *Agent) keepRenewing(ctx context.Context, addr netip.Addr) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		for {
			epoch := a.adopted.Epoch()
			if err := a.ensureLeaves(addr); err != nil {
				klog.V(1).InfoS("Cannot renew the certificates", "reason", err)
			}
			// Looking, where a timer could wait, survives a step of the clock and mends an overwritten file.
			pause := min(upkeepInterval, time.Duration(a.State().Config.Certificates.Lifetime)/looksPerLifetime)
			if !a.adopted.Wait(ctx, epoch, pause) {
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (a *Agent) routeCertificates(mux *http.ServeMux) {
	agentapi.Certificates.Handle(mux, func(context.Context, rpc.None) ([]pki.Summary, error) { return a.certificates(), nil })
	agentapi.RotateLeaves.Accept(mux, a.rotateLeaves)
	agentapi.RequestIssuer.Handle(mux, a.requestIssuer)
	agentapi.AcceptIssuer.Accept(mux, a.acceptIssuer)
}

func (a *Agent) rotateLeaves(context.Context, rpc.None) error {
	cfg := a.State().Config
	if err := a.bundle.RotateLeaves(a.Record().Address, cfg.Certificates.Lifetime, bundle.ServiceNames(cfg.Publish)...); err != nil {
		return err
	}
	klog.InfoS("Rotated the leaf certificates")
	return nil
}

func mayRotateIssuers(ctx context.Context) error {
	if callerOf(ctx).Role != pki.RoleAdmin {
		return fail.Denied.Errorf("rotating an issuer takes the admin bundle; point --assets at it")
	}
	return nil
}

func (a *Agent) requestIssuer(ctx context.Context, _ rpc.None) (pki.IssuerRequest, error) {
	if err := mayRotateIssuers(ctx); err != nil {
		return nil, err
	}
	issuer, err := a.bundle.Issuer().Load()
	if err != nil {
		return nil, err
	}
	a.nextIssuer.mu.Lock()
	defer a.nextIssuer.mu.Unlock()
	if a.nextIssuer.key == nil {
		key, err := pki.NewKey()
		if err != nil {
			return nil, err
		}
		a.nextIssuer.key = key
	}
	return issuer.RequestIssuer(a.nextIssuer.key)
}

func (a *Agent) acceptIssuer(ctx context.Context, der []byte) error {
	if err := mayRotateIssuers(ctx); err != nil {
		return err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return fail.Invalid.Errorf("the new issuer is unreadable: %w", err)
	}
	a.nextIssuer.mu.Lock()
	defer a.nextIssuer.mu.Unlock()
	fault.Point("before-issuer")
	if err := a.bundle.AcceptIssuer(cert, a.nextIssuer.key); err != nil {
		return err
	}
	fault.Point("after-issuer")
	a.nextIssuer.key = nil
	klog.InfoS("Rotated the issuer", "notAfter", cert.NotAfter)
	defer a.notify()
	return a.ensureLeaves(a.Record().Address)
}

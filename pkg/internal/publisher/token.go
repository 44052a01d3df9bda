package publisher

import (
	"context"
	"crypto/x509"
	"log/slog"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// tokenLifetime is what a host asks for, and how long before its certificate ends it first does. Renewing at half of it
// keeps the expiry out of the 30 days in which an alert fires.
const tokenLifetime = 90 * 24 * time.Hour

// TokenFile is where a host keeps its token. A host without one never asks for a token.
type TokenFile = state.File[state.PublisherToken]

// ServiceAccount names the account whose tokens take over from expiring kubeconfigs.
func ServiceAccount(name string) string { return "etcdpivot-" + name }

// tokenFor returns the stored token if it takes over from that certificate. A new kubeconfig thus always has the last word.
func tokenFor(file TokenFile, cert *x509.Certificate) state.PublisherToken {
	token, err := file.ReadOrZero()
	if err != nil || cert == nil || token.Certificate != state.Fingerprint(cert.Raw) || time.Now().After(token.Expires) {
		return state.PublisherToken{}
	}
	return token
}

// bearerToken returns the token to use in place of that certificate, from shortly before it ends, because clocks differ.
func bearerToken(file TokenFile, cert *x509.Certificate) string {
	if cert == nil || time.Until(cert.NotAfter) > time.Hour {
		return ""
	}
	return tokenFor(file, cert).Token
}

// renewToken asks for a token if the present credential is running out, because nothing else would replace it.
// The right to sign a new certificate would be the right to become anybody.
func (p *Publisher) renewToken(ctx context.Context) {
	a, cert := p.access, p.access.clientCertificate()
	if p.tokens == "" || cert == nil || time.Until(cert.NotAfter) > tokenLifetime || time.Now().Before(p.askAfter) ||
		time.Now().Before(tokenFor(p.tokens, cert).RenewAt) {
		return
	}
	token, err := a.requestToken(ctx)
	if token.Certificate = state.Fingerprint(cert.Raw); err == nil {
		err = p.tokens.WriteSecret(token)
	}
	if err != nil {
		p.askAfter = time.Now().Add(fault.Hasten(10 * time.Minute))
		slog.Warn("cannot get a token to take over from the kubeconfig's certificate", "reason", a.Explain(err))
	}
}

func (a *Access) requestToken(ctx context.Context) (state.PublisherToken, error) {
	client, err := coreclient.NewForConfig(a.REST)
	if err != nil {
		return state.PublisherToken{}, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))}}
	reply, err := client.ServiceAccounts(a.target.Namespace).CreateToken(ctx, ServiceAccount(a.target.Name), request, metav1.CreateOptions{})
	if err != nil {
		return state.PublisherToken{}, err
	}
	// kube-apiserver may grant less than was asked for.
	expires := reply.Status.ExpirationTimestamp.Time
	return state.PublisherToken{Token: reply.Status.Token, Expires: expires, RenewAt: time.Now().Add(time.Until(expires) / 2)}, nil
}

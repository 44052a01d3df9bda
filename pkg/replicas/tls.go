package replicas

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
)

// diagnoseTLS finds out whether the TLS settings are why a pod could not be reached.
// It returns a server name to try instead of the address, or the fault, or neither.
func (s StatefulSet) diagnoseTLS(ctx context.Context, p pod) (serverName string, fault error) {
	err := handshake(ctx, p, s.TLS)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	mismatch, misnamed := errors.AsType[x509.HostnameError](err)
	op, _ := errors.AsType[*net.OpError](err)
	rejected := op != nil && op.Op == "remote error"
	switch {
	case s.TLS == nil && (untrusted || rejected):
		return "", errors.New("it serves TLS; give its CA (--cacert), and a client certificate (--cert, --key) if it wants one")
	case s.TLS == nil:
		return "", nil
	case misnamed:
		for _, name := range s.dnsNames(p) {
			if s.TLS.ServerName == "" && mismatch.Certificate.VerifyHostname(name) == nil {
				return name, nil
			}
		}
		return "", fmt.Errorf("%w; give one of its names, %q, as the server name (--tls-server-name)", err, mismatch.Certificate.DNSNames)
	case untrusted:
		return "", fmt.Errorf("%w; give the CA (--cacert) that signed etcd's certificate, and check that it is current", err)
	case rejected:
		return "", fmt.Errorf("%w; give a client certificate (--cert, --key) that etcd trusts", err)
	}
	// A plain etcd hangs up on a handshake just as a dying one does.
	if _, err := listMembers(ctx, p, nil); err == nil {
		return "", errors.New("it serves plain HTTP; leave the TLS settings out")
	}
	return "", nil
}

// dnsNames lists what cluster DNS calls the pod and its Service. Pods' addresses change, so certificates seldom hold them.
func (s StatefulSet) dnsNames(p pod) (names []string) {
	hosts := []string{s.Service}
	if p.name != "" {
		names, hosts = []string{p.name}, []string{p.name + "." + s.Service, s.Service}
	}
	for _, host := range hosts {
		scoped := host + "." + s.Namespace
		names = append(names, scoped+".svc.cluster.local", scoped+".svc", scoped, host)
	}
	return names
}

// handshake makes a TLS connection and returns its typed error, which gRPC would flatten to text.
func handshake(ctx context.Context, p pod, cfg *tls.Config) error {
	if cfg = cfg.Clone(); cfg == nil {
		cfg = &tls.Config{RootCAs: x509.NewCertPool()}
	}
	cfg.NextProtos = []string{"h2"}
	conn, err := (&tls.Dialer{Config: cfg}).DialContext(ctx, "tcp", p.address())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// Under TLS 1.3, the rejection of a client's certificate comes after the handshake.
	_, err = conn.Read(make([]byte, 1))
	return err
}

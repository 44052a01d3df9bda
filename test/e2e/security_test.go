package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// tlsConfig presents a certificate. It believes any server, since the server's verdict is what is tested.
func tlsConfig(t *testing.T, certFile, keyFile string) *tls.Config {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		t.Fatal(err)
	}
	return presenting(&pair)
}

func presenting(pair *tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }}
}

func (c *cluster) httpsClient(cfg *tls.Config) *http.Client {
	transport := &http.Transport{DialContext: c.Client().Dial, TLSClientConfig: cfg, MaxConnsPerHost: 250, MaxIdleConnsPerHost: 250}
	c.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func (c *cluster) handshake(cfg *tls.Config, address string) (*tls.Conn, error) {
	raw, err := c.Client().Dial(c.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c.t.Cleanup(func() { _ = raw.Close() })
	conn := tls.Client(raw, cfg)
	return conn, conn.HandshakeContext(c.ctx)
}

// inUse returns a connection that has had an answer to its request.
func (c *cluster) inUse(cfg *tls.Config, address, request string) *tls.Conn {
	conn, err := c.handshake(cfg, address)
	c.must(err)
	_, err = io.WriteString(conn, request)
	c.must(err)
	_, err = conn.Read(make([]byte, 1))
	c.must(err)
	return conn
}

// opens checks that exactly these ports of the leader answer a request.
func (c *cluster) opens(who string, cfg *tls.Config, want ...uint16) {
	c.t.Helper()
	var open []uint16
	client, at := c.httpsClient(cfg), c.leader().Address()
	for _, try := range []struct {
		port         uint16
		method, path string
	}{{2379, http.MethodGet, "/version"}, {2380, http.MethodGet, "/members"}, {2382, http.MethodPost, "/v1/report"}} {
		req, _ := http.NewRequestWithContext(c.ctx, try.method, api.URL(at, try.port)+try.path, nil)
		if resp, err := client.Do(req); err == nil {
			if resp.Body.Close(); resp.StatusCode == http.StatusOK {
				open = append(open, try.port)
			}
		}
	}
	equal(c.t, "ports opened by "+who, open, want)
}

// forge signs a copy of a certificate, changed, with a host's own issuer.
func (c *cluster) forge(h *sandbox.Host, model *tls.Config, change func(*x509.Certificate)) *tls.Config {
	file := filepath.Join(h.Assets(), "private", "issuer.pem")
	issuer, err := tls.LoadX509KeyPair(file, file)
	c.must(err)
	pair, _ := model.GetClientCertificate(nil)
	template := *pair.Leaf
	change(&template)
	der, err := x509.CreateCertificate(rand.Reader, &template, issuer.Leaf, template.PublicKey, issuer.PrivateKey)
	c.must(err)
	return presenting(&tls.Certificate{Certificate: [][]byte{der, issuer.Leaf.Raw}, PrivateKey: pair.PrivateKey})
}

func TestEachRoleOpensOnlyItsPorts(t *testing.T) {
	c := installed(t)
	other := startAnother(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	hostOf := func(c *cluster) *tls.Config {
		file := filepath.Join(c.Host("cp-2").Assets(), "private", "host.pem")
		return tlsConfig(t, file, file)
	}
	public := func(bundle, name string) *tls.Config {
		return tlsConfig(t, filepath.Join(bundle, "pki", name+".crt"), filepath.Join(bundle, "pki", name+".key"))
	}
	h, admin := c.Host("cp-2"), public(c.Admin(), "client")

	c.opens("a host", hostOf(c), 2379, 2380, 2382)
	c.opens("a host's certificate, signed again", c.forge(h, hostOf(c), func(*x509.Certificate) {}), 2379, 2380, 2382)
	c.opens("the administrator", admin, 2379, 2382)
	c.opens("kube-apiserver", public(h.Assets(), "apiserver-client"), 2379)
	c.opens("no certificate", presenting(&tls.Certificate{}))
	c.opens("another cluster's host", hostOf(other))
	c.opens("another cluster's administrator", public(other.Admin(), "client"))
	c.opens("an expired certificate", c.forge(h, hostOf(c), func(cert *x509.Certificate) { cert.NotAfter = time.Now().Add(-time.Minute) }))
	c.opens("an administrator made by a host's issuer", c.forge(h, admin, func(*x509.Certificate) {}), 2379)
}

func TestAgentCutsOffOversizedAndSlowRequests(t *testing.T) {
	c := installed(t)
	admin := tlsConfig(t, filepath.Join(c.Admin(), "pki", "client.crt"), filepath.Join(c.Admin(), "pki", "client.key"))
	const head = "POST /v1/report HTTP/1.1\r\nHost: agent\r\n"
	requests := map[string]string{
		"a header that never ends": head,
		"a body that never ends":   head + "Content-Length: 100\r\n\r\n{",
		"an oversized header":      head + "Padding: " + strings.Repeat("x", 64<<10) + "\r\n\r\n",
		"an oversized body":        head + "Content-Length: 2097154\r\n\r\n" + strings.Repeat(" ", 2<<20) + "{}",
	}
	var sending sync.WaitGroup
	for name, request := range requests {
		conn, err := c.handshake(admin, "10.77.0.11:2382")
		c.must(errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))))
		sending.Go(func() {
			_, _ = io.WriteString(conn, request)
			if reply, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) || strings.Contains(string(reply), "200 OK") {
				t.Errorf("%s: got %.80q, %v", name, reply, err)
			}
		})
	}
	silent, err := c.Client().Dial(c.ctx, "tcp", "10.77.0.11:2382")
	c.must(err)
	defer silent.Close()
	c.must(silent.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadAll(silent); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("a handshake that never begins was not cut off")
	}
	sending.Wait()
	c.healthy()
}

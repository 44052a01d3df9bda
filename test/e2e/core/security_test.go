package core

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestEachRoleOpensOnlyItsPorts(t *testing.T) {
	c := e2e.Installed(t)
	other := e2e.StartAnother(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	hostOf := func(c *e2e.Cluster) *tls.Config {
		file := filepath.Join(c.Host("cp-2").Assets(), "private", "host.pem")
		return e2e.TLSConfig(t, file, file)
	}
	public := func(bundle, name string) *tls.Config {
		return e2e.TLSConfig(t, filepath.Join(bundle, "pki", name+".crt"), filepath.Join(bundle, "pki", name+".key"))
	}
	h, admin := c.Host("cp-2"), public(c.Admin(), "client")

	c.Opens("a host", hostOf(c), 2379, 2380, 2382)
	c.Opens("a host's certificate, signed again", c.Forge(h, hostOf(c), func(*x509.Certificate) {}), 2379, 2380, 2382)
	c.Opens("the administrator", admin, 2379, 2382)
	c.Opens("kube-apiserver", public(h.Assets(), "apiserver-client"), 2379)
	c.Opens("no certificate", e2e.Presenting(&tls.Certificate{}))
	c.Opens("another cluster's host", hostOf(other))
	c.Opens("another cluster's administrator", public(other.Admin(), "client"))
	c.Opens("an expired certificate", c.Forge(h, hostOf(c), func(cert *x509.Certificate) { cert.NotAfter = time.Now().Add(-time.Minute) }))
	c.Opens("an administrator made by a host's issuer", c.Forge(h, admin, func(*x509.Certificate) {}), 2379)
}

func TestAgentCutsOffOversizedAndSlowRequests(t *testing.T) {
	c := e2e.Installed(t)
	admin := e2e.TLSConfig(t, filepath.Join(c.Admin(), "pki", "client.crt"), filepath.Join(c.Admin(), "pki", "client.key"))
	const head = "POST /v1/report HTTP/1.1\r\nHost: agent\r\n"
	requests := map[string]string{
		"a header that never ends": head,
		"a body that never ends":   head + "Content-Length: 100\r\n\r\n{",
		"an oversized header":      head + "Padding: " + strings.Repeat("x", 64<<10) + "\r\n\r\n",
		"an oversized body":        head + "Content-Length: 2097154\r\n\r\n" + strings.Repeat(" ", 2<<20) + "{}",
	}
	var sending sync.WaitGroup
	for name, request := range requests {
		conn, err := c.Handshake(admin, "10.77.0.11:2382")
		c.Must(errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))))
		sending.Go(func() {
			_, _ = io.WriteString(conn, request)
			if reply, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) || strings.Contains(string(reply), "200 OK") {
				t.Errorf("%s: got %.80q, %v", name, reply, err)
			}
		})
	}
	silent, err := c.Client().Dial(c.Ctx, "tcp", "10.77.0.11:2382")
	c.Must(err)
	defer silent.Close()
	c.Must(silent.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadAll(silent); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("a handshake that never begins was not cut off")
	}
	sending.Wait()
	c.Healthy()
}

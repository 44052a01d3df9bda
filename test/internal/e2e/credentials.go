package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func (c *Cluster) GRPCTo(h *sandbox.Host, cfg *tls.Config) *grpc.ClientConn {
	dial := func(ctx context.Context, addr string) (net.Conn, error) { return c.Client().Dial(ctx, "tcp", addr) }
	conn, err := grpc.NewClient("passthrough:///"+h.Address().String()+":2379", grpc.WithTransportCredentials(credentials.NewTLS(cfg)), grpc.WithContextDialer(dial))
	c.Must(err)
	c.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (c *Cluster) HostTLS(h *sandbox.Host) *tls.Config {
	file := filepath.Join(h.Assets(), "private", "host.pem")
	return TLSConfig(c.T, file, file)
}

func (c *Cluster) ConsumerTLS(dir string) *tls.Config {
	return TLSConfig(c.T, filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
}

// Issue has the admin bundle issue a consumer's certificate.
func (c *Cluster) Issue(name string, flags ...string) *tls.Config {
	c.T.Helper()
	dir := c.T.TempDir()
	c.Run(append([]string{"certs", "issue", "--name", name, "--out", dir}, flags...)...)
	return c.ConsumerTLS(dir)
}

// TLSConfig presents a certificate. It believes any server, since the server's verdict is what is tested.
func TLSConfig(t *testing.T, certFile, keyFile string) *tls.Config {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		t.Fatal(err)
	}
	return Presenting(&pair)
}

func Presenting(pair *tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }}
}

func (c *Cluster) HTTPSClient(cfg *tls.Config) *http.Client {
	transport := &http.Transport{DialContext: c.Client().Dial, TLSClientConfig: cfg, MaxConnsPerHost: 250, MaxIdleConnsPerHost: 250}
	c.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func (c *Cluster) Handshake(cfg *tls.Config, address string) (*tls.Conn, error) {
	raw, err := c.Client().Dial(c.Ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c.T.Cleanup(func() { _ = raw.Close() })
	conn := tls.Client(raw, cfg)
	return conn, conn.HandshakeContext(c.Ctx)
}

// InUse returns a connection that has had an answer to its request.
func (c *Cluster) InUse(cfg *tls.Config, address, request string) *tls.Conn {
	conn, err := c.Handshake(cfg, address)
	c.Must(err)
	_, err = io.WriteString(conn, request)
	c.Must(err)
	_, err = conn.Read(make([]byte, 1))
	c.Must(err)
	return conn
}

// Opens checks that exactly these ports of the leader answer a request.
func (c *Cluster) Opens(who string, cfg *tls.Config, want ...uint16) {
	c.T.Helper()
	var open []uint16
	client, at := c.HTTPSClient(cfg), c.Leader().Address()
	for _, try := range []struct {
		port         uint16
		method, path string
	}{{2379, http.MethodGet, "/version"}, {2380, http.MethodGet, "/members"}, {2382, http.MethodPost, "/v1/report"}} {
		req, _ := http.NewRequestWithContext(c.Ctx, try.method, api.URL(at, try.port)+try.path, nil)
		if resp, err := client.Do(req); err == nil {
			if resp.Body.Close(); resp.StatusCode == http.StatusOK {
				open = append(open, try.port)
			}
		}
	}
	Equal(c.T, "ports opened by "+who, open, want)
}

// Forge signs a copy of a certificate, changed, with a host's own issuer.
func (c *Cluster) Forge(h *sandbox.Host, model *tls.Config, change func(*x509.Certificate)) *tls.Config {
	file := filepath.Join(h.Assets(), "private", "issuer.pem")
	issuer, err := tls.LoadX509KeyPair(file, file)
	c.Must(err)
	pair, _ := model.GetClientCertificate(nil)
	template := *pair.Leaf
	change(&template)
	der, err := x509.CreateCertificate(rand.Reader, &template, issuer.Leaf, template.PublicKey, issuer.PrivateKey)
	c.Must(err)
	return Presenting(&tls.Certificate{Certificate: [][]byte{der, issuer.Leaf.Raw}, PrivateKey: pair.PrivateKey})
}

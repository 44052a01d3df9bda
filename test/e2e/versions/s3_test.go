//go:build heavy

package versions

import (
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// storeFrontVariable has the test binary run serveStoreFront, which must listen inside the sandbox. It names the S3 server.
const storeFrontVariable = "ETCDPIVOT_TEST_STORE_FRONT"

const proxy = "http://10.77.0.2:3128"

// serveStoreFront puts the S3 server behind TLS on loopback, where only its proxy reaches it. It prints the certificate once it listens.
func serveStoreFront() error {
	target, err := url.Parse(os.Getenv(storeFrontVariable))
	if err != nil {
		return err
	}
	store := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(target))
	l, err := net.Listen("tcp", strings.TrimPrefix(proxy, "http://"))
	if err != nil {
		return err
	}
	fmt.Printf("%s", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: store.Certificate().Raw}))
	_ = os.Stdout.Close()
	return http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		server, err := net.Dial("tcp", store.Listener.Addr().String())
		if err != nil {
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			defer client.Close()
			_, _ = io.Copy(client, server)
		}()
		_, _ = io.Copy(server, client)
	}))
}

func (c *cluster) startStoreFront(s3 *s3server.Server) (ca string) {
	c.t.Helper()
	self, err := os.Executable()
	c.must(err)
	r, w, err := os.Pipe()
	c.must(err)
	defer r.Close()
	_, err = c.Client().Spawn(sandbox.Command{Name: "store-front", Args: []string{self}, Env: []string{storeFrontVariable + "=" + s3.Endpoint}, Stdout: w})
	c.must(err)
	c.must(w.Close())
	text, err := io.ReadAll(r)
	c.must(err)
	return string(text)
}

func TestStoreBehindAProxyWithAPrivateCA(t *testing.T) {
	c := install(t, current, func(cfg *api.Cluster) { cfg.Backup.Enabled = new(false) })
	ca := c.startStoreFront(s3server.StartOn(t, c.Client()))
	credentials := fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3server.AccessKey, s3server.SecretKey)
	for _, h := range c.Nodes() {
		c.must(os.WriteFile(filepath.Join(h.Assets(), "private", "aws-credentials"), credentials, 0o600))
	}
	c.must(c.apply(current, func(cfg *api.Cluster) {
		// The name is in the certificate, and has no address in the sandbox.
		cfg.Backup.Enabled, cfg.Backup.Store = new(true), "s3://"+s3server.Bucket+"/prod?endpoint=https://s3.example.com&region=us-east-1"
		cfg.Backup.S3.Proxy = proxy
	}).Err())
	c.says("put that in backup.s3.caBundle")

	c.must(c.apply(current, func(cfg *api.Cluster) { cfg.Backup.S3.CABundle = ca }).Err())
	c.until("a node has saved a snapshot", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	for _, verb := range []string{"list", "verify", "save"} {
		c.expect(c.try(current, c.Host("cp-2"), "snapshot", verb), 0, "s3://backups/prod/")
	}
}

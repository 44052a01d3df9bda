package core

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestApplyAddsAClientAddressAndAName(t *testing.T) {
	const address, name = "127.0.0.1:2379", "etcd.example.test"
	c := e2e.Installed(t, e2e.WithoutSchedule)
	credentials, err := c.ClientTLS()
	c.Must(err)
	// ask verifies the certificate for serverName, as a stock client does.
	ask := func(h *sandbox.Host, at, serverName string) error {
		cfg := credentials.Clone()
		cfg.ServerName = serverName
		client := http.Client{Transport: &http.Transport{DialContext: h.Dial, TLSClientConfig: cfg, DisableKeepAlives: true}}
		req, _ := http.NewRequestWithContext(c.Ctx, http.MethodGet, "https://"+at+"/health", nil)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s at %s: %s", h.Name, resp.Status, at, body)
		}
		return nil
	}
	own := func(h *sandbox.Host) string { return netip.AddrPortFrom(h.Address(), 2379).String() }
	for _, h := range c.Nodes() {
		if c.Must(ask(h, own(h), "")); ask(h, address, "") == nil || ask(h, own(h), name) == nil {
			t.Fatalf("%s serves the address or the name already", h.Name)
		}
	}

	c.Must(c.Apply(func(cfg *api.Cluster) {
		cfg.ClientPort = api.ClientPort{ExtraAddresses: []netip.AddrPort{netip.MustParseAddrPort(address)}, ExtraNames: []string{name}}
	}).Err())
	c.Healthy()
	for _, h := range c.Nodes() {
		for _, at := range []string{address, own(h)} {
			c.Must(ask(h, at, ""))
			c.Must(ask(h, at, name))
		}
		// gRPC is served apart from HTTP.
		env := append(h.Env(), "ETCDCTL_ENDPOINTS=https://"+address)
		c.Expect(h.Run(c.Ctx, sandbox.Command{Args: []string{e2e.Etcdctl, "put", "/through", h.Name}, Env: env}), 0, "OK")
	}
}

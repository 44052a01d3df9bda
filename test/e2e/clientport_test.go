package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestApplyAddsAClientAddressAndAName(t *testing.T) {
	const address, name = "127.0.0.1:2379", "etcd.example.test"
	c := installed(t, withoutSchedule)
	credentials, err := c.ClientTLS()
	c.must(err)
	// ask verifies the certificate for serverName, as a stock client does.
	ask := func(h *sandbox.Host, at, serverName string) error {
		cfg := credentials.Clone()
		cfg.ServerName = serverName
		client := http.Client{Transport: &http.Transport{DialContext: h.Dial, TLSClientConfig: cfg, DisableKeepAlives: true}}
		req, _ := http.NewRequestWithContext(c.ctx, http.MethodGet, "https://"+at+"/health", nil)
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
		if c.must(ask(h, own(h), "")); ask(h, address, "") == nil || ask(h, own(h), name) == nil {
			t.Fatalf("%s serves the address or the name already", h.Name)
		}
	}

	c.must(c.apply(func(cfg *api.Cluster) {
		cfg.ClientPort = api.ClientPort{ExtraAddresses: []netip.AddrPort{netip.MustParseAddrPort(address)}, ExtraNames: []string{name}}
	}).Err())
	c.healthy()
	for _, h := range c.Nodes() {
		for _, at := range []string{address, own(h)} {
			c.must(ask(h, at, ""))
			c.must(ask(h, at, name))
		}
		// gRPC is served apart from HTTP.
		env := append(h.Env(), "ETCDCTL_ENDPOINTS=https://"+address)
		c.expect(h.Run(c.ctx, sandbox.Command{Args: []string{etcdctl, "put", "/through", h.Name}, Env: env}), 0, "OK")
	}
}

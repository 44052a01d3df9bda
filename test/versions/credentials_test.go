//go:build versions

package versions

import (
	"crypto/tls"
	"net/http"
	"path/filepath"
	"testing"
)

// letsIn reports whether cp-1's client port answers the certificate that "certs issue" has written to dir.
func (c *cluster) letsIn(dir string) bool {
	c.t.Helper()
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	c.must(err)
	present := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	client := http.Client{Transport: &http.Transport{DialContext: c.Client().Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, GetClientCertificate: present}}}
	resp, err := client.Get("https://10.77.0.11:2379/version")
	return err == nil && resp.Body.Close() == nil
}

func TestTheFirstReleasesCertificatesAreRevokedAndItsRootReplaced(t *testing.T) {
	c := install(t, first)
	revoked, kept, limited := t.TempDir(), t.TempDir(), t.TempDir()
	c.run(first, "certs", "issue", "--name", "cilium", "--out", revoked)
	c.run(first, "certs", "issue", "--name", "calico", "--out", kept)
	c.run(current, "certs", "issue", "--name", "reader", "--read-only", "--out", limited)
	if !c.letsIn(revoked) || c.letsIn(limited) {
		t.Error("the first release refuses its own certificate, or accepts one with limits")
	}
	for _, args := range [][]string{{"certs", "revoke", "cilium"}, {"certs", "rotate", "--root", "--yes"}} {
		c.expect(c.try(current, c.Client(), args...), 3, "the etcdpivot on cp-1, cp-2, cp-3 does not")
	}
	// A host that is off holds a revocation up only because it was last seen with the first release.
	c.switchTo(current, c.Host("cp-1"), c.Host("cp-2"))
	c.stop(c.Host("cp-3"))
	c.expect(c.try(current, c.Client(), "certs", "revoke", "cilium"), 3, "cp-3 does not answer")
	c.start(current, c.Host("cp-3"))
	c.healthy()

	c.run(current, "certs", "revoke", "cilium")
	if c.letsIn(revoked) || !c.letsIn(kept) || !c.letsIn(limited) {
		t.Error("the revocation has missed its certificate, or hit another")
	}
	c.expect(c.try(current, c.Client(), "certs", "rotate", "--root"), 3, "calico, reader")
	c.run(current, "certs", "rotate", "--root", "--yes")
	c.run(current, "certs", "rotate", "--root", "--finish")
	if c.healthy(); c.letsIn(kept) {
		t.Error("the old root's certificate is let in")
	}
	// The gateway is still the first release's, and has run all along.
	c.put("under the new root")
	c.run(first, "status", "--check")
}

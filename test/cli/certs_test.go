package cli_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func (s *shell) pair(cert, key string) tls.Certificate {
	s.t.Helper()
	pair, err := tls.LoadX509KeyPair(filepath.Join(s.dir, cert), filepath.Join(s.dir, key))
	must(s.t, err)
	return pair
}

// endAdminAt has the root sign the admin certificate again with another end.
func (s *shell) endAdminAt(end time.Time) {
	root, admin := s.pair("prod/admin/pki/ca.crt", "prod/admin/private/ca.key"), s.pair("prod/admin/pki/client.crt", "prod/admin/pki/client.key").Leaf
	admin.NotAfter = end
	der, err := x509.CreateCertificate(rand.Reader, admin, root.Leaf, admin.PublicKey, root.PrivateKey)
	must(s.t, err)
	s.write("prod/admin/pki/client.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
}

func TestTheAdminCertificateWarnsAndIsRenewed(t *testing.T) {
	s := rendered(t, false)
	s.endAdminAt(time.Now().AddDate(0, 6, 0))
	s.fails(1, "status", "Warning: the admin certificate runs only until", "certs rotate --admin")
	s.endAdminAt(time.Now().Add(-time.Minute))
	s.fails(2, "status", "the admin certificate expired", "certs rotate --admin")
	s.run(1, "certs status --local")

	s.fails(3, "certs rotate --admin --assets prod/hosts/cp-1", "admin bundle")
	s.run(0, "certs rotate --admin")
	if stdout, _ := s.run(0, "certs status --local"); strings.Contains(stdout, "rotate") || !strings.Contains(stdout, "admin") {
		t.Errorf("after the renewal:\n%s", stdout)
	}
	s.fails(1, "certs rotate", "no agent answers")
	must(t, os.Remove(filepath.Join(s.dir, "prod/admin/private/ca.key")))
	s.fails(2, "certs rotate --issuers", "put the root key back")
}

func TestCertsIssue(t *testing.T) {
	s := rendered(t, false)
	for _, assets := range []string{"prod/admin", "prod/hosts/cp-1"} {
		stdout, _ := s.run(0, "certs issue --name cilium --out out --lifetime 2d --assets "+assets)
		cert := s.pair("out/tls.crt", "out/tls.key").Leaf
		if left := time.Until(cert.NotAfter); !strings.Contains(stdout, "certs revoke") || left > 48*time.Hour || left < 47*time.Hour {
			t.Errorf("with %s it lasts %s:\n%s", assets, left, stdout)
		}
		if !slices.Equal(cert.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) || cert.IsCA {
			t.Errorf("with %s it is not a client's alone", assets)
		}
	}
	s.write("foreign/tls.key", "a key")
	s.fails(3, "certs issue --name calico --out out", `of "cilium"`, "another directory")
	s.fails(3, "certs issue --name calico --out foreign", "someone else's key")
	s.fails(2, "certs issue --name calico --out cluster.yaml", "is a file")
	s.fails(2, "certs issue --name= --out new", "--name")
	s.fails(2, "certs issue --name calico --out new --lifetime 0s", "--lifetime")
}

func TestRenderKeepsAKeyThatLacksItsCertificate(t *testing.T) {
	s := newShell(t)
	s.write("cluster.yaml", s.config(false))
	s.write("prod/admin/private/ca.key", "the only copy")
	s.fails(2, render, "has no certificate", "pki/ca.crt")
}

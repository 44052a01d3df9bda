package api

import (
	"crypto/x509"
	"net/url"
	"slices"
	"strings"
)

// S3 says how the s3:// stores are reached. Its fields stand in for environment variables, which a static pod cannot be given.
type S3 struct {
	// CABundle holds the PEM certificates that are trusted in place of the public roots.
	CABundle string `json:"caBundle,omitempty"`
	// Proxy is the URL of an HTTP or SOCKS5 proxy.
	Proxy string `json:"proxy,omitempty"`
}

// maxCABundle holds dozens of certificates. Every host's report carries the config, once a second.
const maxCABundle = 64 * KiB

// check never repeats a value, which may hold a secret.
func (s S3) check(ps *Problems) {
	const field = "backup.s3"
	switch {
	case s.CABundle == "":
	case strings.Contains(s.CABundle, "PRIVATE KEY"):
		ps.add(field+".caBundle", "holds a private key, and the config is no secret; keep only the certificates")
	case Size(len(s.CABundle)) > maxCABundle:
		ps.add(field+".caBundle", "is larger than %s; keep only the CAs of the store and the proxy", maxCABundle)
	case !x509.NewCertPool().AppendCertsFromPEM([]byte(s.CABundle)):
		ps.add(field+".caBundle", `holds no certificate; write "caBundle: |", and below it the indented text of the PEM file`)
	}
	switch u, err := url.Parse(s.Proxy); {
	case s.Proxy == "":
	case strings.Contains(s.Proxy, "@"):
		ps.add(field+".proxy", "holds credentials, and the config is no secret; take them out, and have the proxy admit the nodes by their addresses")
	case err != nil || !slices.Contains([]string{"http", "https", "socks5"}, u.Scheme) || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "":
		ps.add(field+".proxy", "is not a proxy's address; write http://HOST:PORT, or the same with https or socks5")
	}
}

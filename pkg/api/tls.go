package api

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
)

// TLS is the policy of every port that speaks TLS. Its zero value is TLS 1.2 or later, with AEAD suites only.
type TLS struct {
	MinVersion string `json:"minVersion,omitempty"`
	// CipherSuites apply to TLS 1.2. Those of TLS 1.3 are fixed.
	CipherSuites []string `json:"cipherSuites,omitempty"`
}

// Version returns MinVersion as crypto/tls numbers it, or 0 if it is not valid. Kubernetes' and etcd's spellings both count.
func (t TLS) Version() uint16 {
	switch t.MinVersion {
	case "", "VersionTLS12", "TLS1.2", "1.2":
		return tls.VersionTLS12
	case "VersionTLS13", "TLS1.3", "1.3":
		return tls.VersionTLS13
	}
	return 0
}

// Suites returns the IDs of the suites that are allowed under TLS 1.2.
func (t TLS) Suites() (ids []uint16) {
	for _, suite := range tls12Suites() {
		if slices.Contains(t.CipherSuites, suite.Name) || len(t.CipherSuites) == 0 && isAEAD(suite.Name) {
			ids = append(ids, suite.ID)
		}
	}
	return ids
}

func tls12Suites() []*tls.CipherSuite {
	return slices.DeleteFunc(tls.CipherSuites(), func(s *tls.CipherSuite) bool { return !slices.Contains(s.SupportedVersions, tls.VersionTLS12) })
}

func isAEAD(suite string) bool { return !strings.Contains(suite, "_CBC_") }

func (c *Cluster) checkTLS(ps *Problems) {
	const example = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
	t := c.TLS
	if t.Version() == 0 {
		ps.add("tls.minVersion", "%q is not known; write VersionTLS12 or VersionTLS13", t.MinVersion)
	}
	for i, name := range t.CipherSuites {
		if !slices.ContainsFunc(tls12Suites(), func(s *tls.CipherSuite) bool { return s.Name == name }) {
			ps.add(fmt.Sprintf("tls.cipherSuites[%d]", i), "%q is not a secure suite of TLS 1.2; write its IANA name, such as %s", name, example)
		}
	}
	switch usable := func(name string) bool { return strings.Contains(name, "_ECDSA_") && isAEAD(name) }; {
	case len(t.CipherSuites) == 0:
	case t.Version() == tls.VersionTLS13:
		ps.add("tls.cipherSuites", "would have no effect, because the suites of TLS 1.3 are fixed; leave it out")
	case !slices.ContainsFunc(t.CipherSuites, usable):
		ps.add("tls.cipherSuites", "has no AEAD suite for ECDSA, which the hosts' certificates and gRPC need; add one, such as %s", example)
	}
}

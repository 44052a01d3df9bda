package plan_test

import (
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The credential that is to end in a story is a former issuer of cp-2, or the bootstrap host's bundle.
var (
	formerIssuer    = state.Credential{Kind: state.CredentialIssuer, Host: "cp-2", Key: "old"}
	bootstrapBundle = state.Credential{Kind: state.CredentialBundle, Host: api.BootstrapName}
)

// configureIntegrity applies one clause about differences or credentials, and reports whether it was one.
func (s *story) configureIntegrity(words []string) bool {
	switch d := &s.cluster; words[0] {
	case "outvoted", "disputed": // HOST...
		for _, host := range words[1:] {
			d.Differences = append(d.Differences, state.Difference{Host: host, Member: idOf(host), Outvoted: words[0] == "outvoted", Serial: serial, Revision: 40})
		}
	case "repaired": // an earlier member of that host
		d.Differences = append(d.Differences, state.Difference{Host: words[1], Member: 0xdead, Outvoted: true, Replaced: true})
	case "provisional":
		d.Provisional = true
	case "replaced-issuer":
		*d = d.WithRetirement(state.Retirement{Credential: formerIssuer})
	case "missed-rotation":
		*d = d.WithRetirement(state.Retirement{Credential: state.Credential{Kind: state.CredentialIssuer, Host: words[1]}})
	case "issuer-is-token":
		*d = d.WithRetirement(state.Retirement{Credential: formerIssuer, Token: state.Token{ID: "t", Uses: 1, Expires: time.Time{}.Add(time.Hour)}})
	case "issued-to": // a certificate for an hour
		cert := state.Certificate{Name: words[1], NotAfter: time.Time{}.Add(time.Hour)}
		*d = d.WithRetirement(state.Retirement{Credential: formerIssuer, Consumers: []state.Certificate{cert}})
	case "revoked":
		d.Revocations = append(d.Revocations, state.Revocation{Name: words[1]})
	default:
		return false
	}
	return true
}

// describeIntegrity applies one word about a member's last comparison, or about the use of its ports.
func (s *story) describeIntegrity(k *hostBuilder, word, value string) {
	switch word {
	case "compared": // HOST,HOST/HOST has a group on each side of a slash
		c := &state.Comparison{Term: term, Revision: 40}
		for names := range strings.SplitSeq(value, "/") {
			var g state.Group
			for name := range strings.SplitSeq(names, ",") {
				g.Members = append(g.Members, idOf(name))
			}
			c.Groups = append(c.Groups, g)
		}
		if c.Differs() {
			c.Keys = []string{"/k"}
		}
		k.state.Comparison = c
	case "draining":
		k.state.Serving, k.state.Draining = false, true
	case "twice":
		k.state.Comparison.Confirmed = true
	case "under-alarm":
		k.state.Comparison.UnderAlarm = true
	case "before-election":
		k.state.Comparison.Term--
	case "unused": // for that long
		idle := s.duration(value)
		k.state.Uses = []state.Use{{Credential: formerIssuer, Idle: idle}, {Credential: bootstrapBundle, Idle: idle}}
		k.report.Uses = k.state.Uses
	case "used":
		k.state.Uses = []state.Use{{Credential: formerIssuer, Holder: "a client is connected"}, {Credential: bootstrapBundle, Holder: "a client is connected"}}
	case "apiserver":
		k.state.NodeAPIServer = true
	default:
		s.fatalf("%q is no word for a host", word)
	}
}

func whyValid(status api.Status) string {
	var reasons []string
	for _, r := range status.Retiring {
		reasons = append(reasons, r.Credential+": "+r.Why)
	}
	return strings.Join(reasons, "; ")
}

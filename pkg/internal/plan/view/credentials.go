package view

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// ReportedReplacements lists the replaced credentials that hosts report, and that the state does not know yet.
func ReportedReplacements(o Observation) (reported []state.Retirement) {
	for _, h := range o.Hosts {
		if o.Ours(h) {
			reported = append(reported, slices.DeleteFunc(slices.Clone(h.Report.Replaced), o.State.Knows)...)
		}
	}
	return reported
}

// WhyStillValid says in a clause why a credential cannot be revoked yet, or returns "".
func WhyStillValid(o Observation, r state.Retirement) string {
	d, unused := o.State, o.State.Timing().Unused()
	for _, cert := range r.Consumers {
		revoked := slices.ContainsFunc(d.Revocations, func(by state.Revocation) bool { return by.Covers(cert, false) })
		if o.Now().Before(cert.NotAfter) && !revoked && (d.Root == "" || cert.Root == "" || cert.Root == d.Root) {
			return cert.Holds()
		}
	}
	switch {
	case r.Kind == state.CredentialIssuer && r.Key == "":
		return problem.IssuerUnconfirmed.New("%s has not confirmed a new one", r.Host).Error()
	case r.Token.ID != "" && d.Token(r.Token).Live(o.Now()):
		return problem.TokenLive.New("it is the token %s, with which machines can still join", r.Token.ID).With(r.Token.ID).Error()
	}

	var uses []state.Use
	var waiting string
	for _, name := range slices.DeleteFunc(d.ExpectedHosts(), func(name string) bool { return !d.Keeps(name) }) {
		h := o.Host(name)
		if !o.Ours(h) {
			// Whoever was connected to a host that has been down for that long has had to go elsewhere.
			if h.Stalled < unused {
				waiting = name + " does not answer, and cannot say whether it is used"
			}
			continue
		}
		ports := [][]state.Use{h.Report.Uses}
		if h.Report.Member != nil {
			ports = append(ports, h.Report.Member.Uses)
		}
		for _, port := range ports {
			// A port that does not report on it has not watched it at all.
			use := state.Use{}
			if i := slices.IndexFunc(port, func(u state.Use) bool { return u.Credential == r.Credential }); i >= 0 {
				use = port[i]
			}
			uses = append(uses, use)
		}
	}
	if i := slices.IndexFunc(uses, func(u state.Use) bool { return u.Holder != "" }); i >= 0 {
		return uses[i].Holder
	}
	switch nodeConnected := o.Count(func(s MemberState) bool { return s.Report != nil && s.Report.NodeAPIServer }) > 0; {
	case r.Kind == state.CredentialBundle && !nodeConnected:
		return problem.NoNodeAPIServer.New("no node's kube-apiserver has connected yet").Error()
	case waiting == "" && slices.ContainsFunc(uses, func(u state.Use) bool { return u.Idle < unused }):
		return "it is revoked once it has not been used for " + api.Duration(unused).String()
	}
	return waiting
}

package pki

import (
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Check decides whether an identity from a valid chain is let in.
type Check func(Identity) error

// AnyHost accepts every host of the cluster.
func AnyHost(Identity) error { return nil }

// Access is the part of the cluster state that says who is let in.
type Access struct {
	Hosts []state.Enrolment `json:"hosts"`
}

// AccessOf extracts it from a state.
func AccessOf(d state.ClusterState) Access { return Access{Hosts: d.Hosts} }

func (a Access) enrolment(host string) (found state.Enrolment) {
	for _, e := range a.Hosts {
		if e.Name == host {
			return e
		}
	}
	return found
}

// Check refuses a revoked identity, and the holder of a token that the cluster has not enrolled.
func (a Access) Check(id Identity) error {
	if err := a.CheckRevoked(id); err != nil || id.Key == a.enrolment(id.Host).Key || id.Key == "" {
		return err
	}
	// This is not Denied, on which a host would retire: the state that enrols it may not have come here yet.
	return fail.NotYet.Errorf("%s has a token's certificate, but is not known here to have joined with it", id.Host)
}

// CheckRevoked is Check for a command or a gateway, whose state may be too old to list the hosts that have joined by token.
func (a Access) CheckRevoked(id Identity) error {
	if id.IssuerGeneration < a.enrolment(id.Host).IssuerGeneration {
		return fail.Denied.Errorf("the bundle of %s has been revoked; \"etcdpivot apply\" writes a node a new one, with --reissue if it is still in the config", id.Host)
	}
	return nil
}

package plan

import (
	"cmp"
	"slices"

	"github.com/coreos/go-semver/semver"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// gateways lists those that any member has just heard from, each under the name of its host or else its address.
func (o Observation) gateways() (all []state.Gateway) {
	for _, s := range o.membersWhere(func(s MemberState) bool { return s.Report != nil }) {
		for _, g := range s.Report.Gateways {
			g.Host = cmp.Or(g.Host, g.Address.String())
			all = append(all, g)
		}
	}
	slices.SortStableFunc(all, func(a, b state.Gateway) int { return cmp.Or(cmp.Compare(a.Host, b.Host), a.Address.Compare(b.Address)) })
	return slices.CompactFunc(all, func(a, b state.Gateway) bool { return a.Address == b.Address })
}

func (o Observation) gatewayStatuses() (statuses []api.GatewayStatus) {
	for _, g := range o.gateways() {
		// Only when every host is newer, so that a rollout that may still go back asks for nothing.
		outdated := !slices.ContainsFunc(o.Hosts, func(h Host) bool { return h.Report != nil && !olderThan(g.Release, h.Report) })
		statuses = append(statuses, api.GatewayStatus{Host: g.Host, Address: g.Address, Version: g.Release.Version, Outdated: outdated})
	}
	return statuses
}

func olderThan(gateway state.Release, agent *state.Report) bool {
	theirs, err := semver.NewVersion(gateway.Version)
	ours, ourErr := semver.NewVersion(agent.Version)
	return gateway.Level < agent.Level || err == nil && ourErr == nil && theirs.LessThan(*ours)
}

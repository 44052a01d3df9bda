// Package status presents an observation to users: the stage, the conditions, and the problems with their cures.
package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/coreos/go-semver/semver"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// StageOf derives the first stage that has not ended.
func StageOf(o view.Observation) api.Stage {
	boot, bootIsMember := o.MemberOn(api.BootstrapName)
	founded := len(o.Members) > 1 || o.State.Published || slices.ContainsFunc(o.MemberStates(), view.MemberState.Serving)
	switch {
	case o.State.Installed:
		return api.StageComplete
	case !founded:
		return api.StageStartBootstrap
	case view.AwaitsFirstPublication(o) && (bootIsMember || !o.State.Config.HasBootstrapHost()):
		return api.StagePublishEndpoints
	case !o.FullyServing() || bootIsMember && o.State.AwaitsRelease() || !o.State.Config.HasBootstrapHost():
		return api.StageScaleUp
	case bootIsMember && (view.MayBeListed(o, boot) || boot.ID == o.Leader || !boot.Drained()):
		return api.StageHandOver
	}
	return api.StageRemoveBootstrap
}

// Of presents the observation to users.
func Of(o view.Observation) api.Status {
	o = o.Cached()
	status := api.Status{
		Name: o.State.Config.Name, Stage: StageOf(o), ClusterID: o.State.Cluster.ID,
		WaitingFor: plan.Next(o).String(), ResourceVersion: o.State.Config.ResourceVersion,
		Members: []api.MemberStatus{}, Hosts: []api.HostStatus{},
		Defragmenting: o.State.Defrag != nil, LastBackup: view.LastBackup(o), Gateways: gatewayStatuses(o),
		Archive: archiveStatus(o), LastDrill: lastDrill(o), Cordon: cordonStatus(o), RootRotation: rotationStage(o),
		Comparison: comparisonStatus(o), Differences: differenceStatuses(o), Retiring: retiringStatuses(o),
	}
	for _, s := range o.MemberStates() {
		m := api.MemberStatus{Name: s.Name, ID: s.ID, Address: s.Address, Role: api.RoleVoter, Leader: s.ID == o.Leader, Serving: s.Serving()}
		if o.IsStock(s.ID) {
			m.Stock, m.Serving = true, !s.Learner
		}
		if s.Learner {
			m.Role = api.RoleLearner
		}
		if s.Report != nil {
			m.SizeBytes, m.InUseBytes = int64(s.Report.Size), int64(s.Report.InUse)
			m.QuotaBytes, m.DiskFreeBytes = int64(s.Report.Settings.Quota), int64(s.Report.Store.DiskFree)
		}
		status.Members = append(status.Members, m)
	}
	for _, alarm := range o.Store().Alarms {
		status.Alarms = append(status.Alarms, api.Alarm{Member: alarm.Member, Type: string(alarm.Kind)})
	}
	problems := findings{}
	for _, t := range api.ConditionTypes() {
		aspect := aspects[t](o)
		aspect.Type = t
		status.Conditions = append(status.Conditions, aspect.Condition)
		problems.addAspect(o, aspect)
	}
	for _, h := range o.Hosts {
		host := hostStatus(h)
		host.Standby = o.State.Enrolment(h.Name).Standby
		if s, member := o.MemberOn(h.Name); member && o.IsStock(s.ID) {
			host.Notes = []string{"it runs stock etcd"}
		} else {
			problems.addHost(o, h)
		}
		status.Hosts = append(status.Hosts, host)
	}
	for _, g := range status.Gateways {
		if g.Outdated {
			outdated := problem.GatewayOutdated.On(g.Host, "its gateway is outdated (%s)", cmp.Or(g.Version, "it reports no version"))
			problems = append(problems, outdated.Finding(CheckHosts, api.SeverityWarning))
		}
	}
	status.Problems = problems
	return status
}

func hostStatus(h view.Host) api.HostStatus {
	status := api.HostStatus{Name: h.Name, Address: h.Address, Reachable: h.Report != nil}
	if r := h.Report; r != nil {
		status.Version, status.HasData, status.Removed = r.Version, r.HasData, r.Phase == state.Retired
		status.SetAside, status.SetAsideBytes = r.SetAside.Paths, int64(r.SetAside.Size)
		if r.Phase == state.Starting && r.Problem != "" {
			status.Notes = append(status.Notes, r.Problem)
		}
	}
	for _, p := range hostProblems(h) {
		status.Notes = append(status.Notes, p.Error())
	}
	return status
}

func cordonStatus(o view.Observation) *api.CordonStatus {
	c := o.State.Cordon
	if c == nil || view.CordonGivenBack(o, *c) {
		return nil
	}
	status := &api.CordonStatus{Host: c.Host, Until: c.Until}
	s, member := o.MemberOn(c.Host)
	switch risk := plan.RiskOfSwitchingOff(o, c.Host); {
	case !o.Quorum:
		status.WaitingFor = view.WhyNoQuorum(o).Error()
	case risk != nil:
		status.WaitingFor = risk.Error()
	case !member || s.Learner:
	case s.Report == nil:
		status.WaitingFor = o.Diagnose(s.Host).Error()
	case /* guard: cordon-leader */ s.ID == o.Leader:
		status.WaitingFor = c.Host + " still leads"
	case s.StreamsSnapshot() && s.Serving():
		status.WaitingFor = "a snapshot is being read from " + c.Host
	case /* guard: cordon-drained */ s.Report.Cordon != c.Serial:
		status.WaitingFor = c.Host + " may still have clients"
	}
	status.Ready = status.WaitingFor == ""
	return status
}

func rotationStage(o view.Observation) api.RootRotation {
	switch {
	case o.State.Switched():
		return api.RotationSwitched
	case o.State.Rotation != nil:
		return api.RotationPrepared
	}
	return ""
}

func retiringStatuses(o view.Observation) (statuses []api.RetiringStatus) {
	for _, r := range o.State.Retiring() {
		statuses = append(statuses, api.RetiringStatus{Host: r.Host, Credential: r.String(), Why: cmp.Or(view.WhyStillValid(o, r), "it is being revoked")})
	}
	for _, r := range view.ReportedReplacements(o) {
		if o.State.Level < state.LevelIntegrity {
			statuses = append(statuses, api.RetiringStatus{Host: r.Host, Credential: r.String(), Why: "the upgrade can still be rolled back, to a release that would accept it again"})
		}
	}
	return statuses
}

// gateways lists those that any member has just heard from, each under the name of its host or else its address.
func gateways(o view.Observation) (all []state.Gateway) {
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil }) {
		for _, g := range s.Report.Gateways {
			g.Host = cmp.Or(g.Host, g.Address.String())
			all = append(all, g)
		}
	}
	slices.SortStableFunc(all, func(a, b state.Gateway) int { return cmp.Or(cmp.Compare(a.Host, b.Host), a.Address.Compare(b.Address)) })
	return slices.CompactFunc(all, func(a, b state.Gateway) bool { return a.Address == b.Address })
}

func gatewayStatuses(o view.Observation) (statuses []api.GatewayStatus) {
	for _, g := range gateways(o) {
		// Only when every host is newer, so that a rollout that may still go back asks for nothing.
		outdated := !slices.ContainsFunc(o.Hosts, func(h view.Host) bool { return h.Report != nil && !olderThan(g.Release, h.Report) })
		statuses = append(statuses, api.GatewayStatus{Host: g.Host, Address: g.Address, Version: g.Release.Version, Outdated: outdated})
	}
	return statuses
}

func olderThan(gateway state.Release, agent *state.Report) bool {
	theirs, err := semver.NewVersion(gateway.Version)
	ours, ourErr := semver.NewVersion(agent.Version)
	return gateway.Level < agent.Level || err == nil && ourErr == nil && theirs.LessThan(*ours)
}

func differenceStatuses(o view.Observation) (statuses []api.DifferenceStatus) {
	for _, found := range o.State.Differences {
		status := api.DifferenceStatus{Host: found.Host, Member: found.Member, State: api.DifferenceDisputed, Found: found.Found, Revision: found.Revision, Keys: found.Keys}
		if found.Replaced {
			status.State = api.DifferenceReplaced
		} else if found.Outvoted {
			status.State = api.DifferenceOutvoted
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// comparisonStatus describes the newest comparison that any member has made.
func comparisonStatus(o view.Observation) (newest *api.ComparisonStatus) {
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil && s.Report.Comparison != nil }) {
		c := s.Report.Comparison
		if age := c.Age.Round(time.Second).Seconds(); newest == nil || age < newest.AgeSeconds {
			newest = &api.ComparisonStatus{AgeSeconds: age, Revision: c.Revision, Agree: !c.Differs()}
			newest.Members = view.NamesOf(o.MembersWhere(func(m view.MemberState) bool {
				_, tookPart := c.GroupOf(m.ID)
				return tookPart
			}))
		}
	}
	return newest
}

package plan

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// MaxSkew is the clock difference above which etcd warns. Status warns at the same threshold.
const MaxSkew = time.Second

// Stage derives the first stage that has not ended.
func (o Observation) Stage() api.Stage {
	boot, bootIsMember := o.MemberOn(api.BootstrapName)
	founded := len(o.Members) > 1 || o.State.Published || slices.ContainsFunc(o.MemberStates(), MemberState.Serving)
	switch {
	case o.State.Installed:
		return api.StageComplete
	case !founded:
		return api.StageStartBootstrap
	case o.awaitsFirstPublication() && (bootIsMember || !o.State.Config.HasBootstrapHost()):
		return api.StagePublishEndpoints
	case !o.fullyServing() || bootIsMember && o.State.AwaitsRelease() || !o.State.Config.HasBootstrapHost():
		return api.StageScaleUp
	case bootIsMember && (o.mayBeListed(boot) || boot.ID == o.Leader || !boot.drained()):
		return api.StageHandOver
	}
	return api.StageRemoveBootstrap
}

// Status presents the observation to users.
func (o Observation) Status() api.Status {
	status := api.Status{
		Name: o.State.Config.Name, Stage: o.Stage(), ClusterID: o.State.Cluster.ID,
		WaitingFor: Next(o).String(), ResourceVersion: o.State.Config.ResourceVersion,
		Members: []api.MemberStatus{}, Hosts: []api.HostStatus{},
		Conditions:    []api.Condition{o.availableCondition(), o.degradedCondition(), o.publishedCondition(), o.nodesServingCondition(), o.upToDateCondition(), o.backedUpCondition(), o.writableCondition()},
		Defragmenting: o.State.Defrag != nil, LastBackup: o.lastBackup(), Gateways: o.gatewayStatuses(),
		Archive: o.archiveStatus(), LastDrill: o.lastDrill(), Cordon: o.cordonStatus(), RootRotation: o.rotationStage(),
		Comparison: o.comparisonStatus(), Differences: o.differenceStatuses(), Retiring: o.retiringStatuses(),
	}
	for _, s := range o.MemberStates() {
		m := api.MemberStatus{Name: s.Name, ID: s.ID, Address: s.Address, Role: api.RoleVoter, Leader: s.ID == o.Leader, Serving: s.Serving()}
		if o.isStock(s.ID) {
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
	for _, alarm := range o.store().Alarms {
		status.Alarms = append(status.Alarms, api.Alarm{Member: alarm.Member, Type: string(alarm.Kind)})
	}
	for _, h := range o.Hosts {
		if s, member := o.MemberOn(h.Name); member && o.isStock(s.ID) {
			h.ReportError = "it runs stock etcd"
		}
		host := hostStatus(h)
		host.Standby = o.State.Enrolment(h.Name).Standby
		status.Hosts = append(status.Hosts, host)
	}
	return status
}

func hostStatus(h Host) api.HostStatus {
	status := api.HostStatus{Name: h.Name, Address: h.Address, Reachable: h.Report != nil}
	notes := []string{h.ReportError, h.BrokenLink}
	if r := h.Report; r != nil {
		status.Version, status.HasData, status.Removed = r.Version, r.HasData, r.Phase == state.Retired
		status.SetAside, status.SetAsideBytes = r.SetAside.Paths, int64(r.SetAside.Size)
		notes = append(append(notes, r.Problem), r.Notes...)
		notes = append(notes, backupNotes(r)...)
	}
	if h.Skew.Abs() > MaxSkew {
		notes = append(notes, "its clock is "+DescribeSkew(h.Skew)+"; run a time service on every host")
	}
	status.Notes = slices.DeleteFunc(notes, func(note string) bool { return note == "" })
	return status
}

// DescribeSkew formats a clock's offset from the observer's, such as "3s ahead".
func DescribeSkew(skew time.Duration) string {
	if skew < 0 {
		return (-skew).Round(time.Second).String() + " behind"
	}
	return skew.Round(time.Second).String() + " ahead"
}

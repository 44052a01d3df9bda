package metrics

import (
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// expect takes each series as its name, followed by its labels' values.
func expect(t *testing.T, s Sources, want map[string]float64) {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(func() Sources { return s }))
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			series := family.GetName()
			for _, label := range m.Label {
				series += " " + label.GetValue()
			}
			got[series] = m.Gauge.GetValue()
		}
	}
	for series, value := range want {
		if measured, present := got["etcdpivot_"+series]; !present || measured != value {
			t.Errorf("%s is %v (present: %t), want %v", series, measured, present, value)
		}
	}
}

func TestTheValuesThatAlertsRestOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Sources{Bundle: bundle.Dir(t.TempDir())}
		root, err := pki.NewRoot("prod")
		if err == nil {
			_, err = s.Bundle.APIServerClient().Ensure(root, pki.Client("kube-apiserver", time.Hour))
		}
		if err != nil {
			t.Fatal(err)
		}
		s.Status = api.Status{
			Stage: api.StageComplete, Alarms: []api.Alarm{{Type: "NOSPACE"}}, LastBackup: &api.BackupStatus{Taken: time.Now().Add(-time.Minute)},
			RootRotation: api.RotationSwitched,
			Conditions:   []api.Condition{{Type: api.ConditionDegraded, Status: api.True}, {Type: api.ConditionPublished, Status: api.False, Reason: api.ReasonDisabled}},
		}
		s.Report.State.RolledBack, s.Report.State.Config.Certificates.Lifetime = "it never served", api.Duration(time.Hour)
		s.Report.Member = &state.MemberReport{
			Size: 800, InUse: 600, Settings: state.Settings{Quota: 1000},
			Store: state.Store{Revision: 50, Compacted: 20, CompactedAgo: 7 * time.Second, Compactor: "kube-apiserver", Growth: 4, DiskFree: 9},
		}
		leaf := fmt.Sprint(" ", pki.KindAPIServer)
		expect(t, s, map[string]float64{
			"stage Complete": 1, "stage ScaleUp": 0, "alarm NOSPACE": 1, "alarm CORRUPT": 0, "rolled_back": 1, "backup_age_seconds": 60,
			"condition True Degraded": 1, "condition False Degraded": 0, "condition False Published": 0, "root_rotation Switched": 1, "root_rotation Prepared": 0,
			"db_size_bytes": 800, "db_in_use_bytes": 600, "db_quota_bytes": 1000, "db_full_in_seconds": 100, "disk_free_bytes": 9,
			"compaction_lag_revisions": 30, "compaction_lag_seconds": 7, "compactor kube-apiserver": 1,
			"certificate_expiry_timestamp_seconds" + leaf: float64(time.Now().Add(time.Hour).Unix()), "certificate_lifetime_seconds" + leaf: 3600,
		})
		s.Report.Member.Store.Growth = -1
		expect(t, s, map[string]float64{"db_full_in_seconds": math.Inf(1)})
	})
}

func TestACordonExcusesOnlyItsOwnHost(t *testing.T) {
	s := Sources{Bundle: bundle.Dir(t.TempDir()), Status: api.Status{
		Stage: api.StageComplete, Cordon: &api.CordonStatus{Host: "cp-1"},
		Hosts: []api.HostStatus{{Name: "cp-1", Reachable: true}, {Name: "cp-2", Reachable: true}, {Name: "m-1", Standby: true}},
		Members: []api.MemberStatus{
			{Name: "cp-1", Role: api.RoleVoter}, {Name: "cp-2", Role: api.RoleVoter, Serving: true}, {Name: "m-1", Role: api.RoleLearner},
		},
	}}
	expect(t, s, map[string]float64{"cordoned cp-1": 1, "cordoned cp-2": 0, "standby m-1": 1, "standby cp-1": 0, "planned_outage": 0})
	s.Status.Hosts[0].Reachable = false
	expect(t, s, map[string]float64{"planned_outage": 1})
	s.Status.Members[1].Serving = false
	expect(t, s, map[string]float64{"planned_outage": 0})
	s.Status.Members[1].Serving, s.Status.Cordon = true, nil
	expect(t, s, map[string]float64{"planned_outage": 0, "cordoned cp-1": 0})
}

package state_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// harmless are the fields that the first release may drop. Each one's comment says why.
var harmless = []string{".features.0", ".mayPause", ".defrag.forAlarm", ".root"}

func leavesOfState(t *testing.T, d state.ClusterState) map[string]string {
	text, err := json.Marshal(d)
	must(t, err)
	return leavesOf(text)
}

func TestEveryNewFieldOfTheClusterStateBelongsToAFeature(t *testing.T) {
	first := leavesOf(readFile(t, "testdata/first-release/stored/desired.json"))
	released := func(path string) bool { return first[".data"+path] != "" }
	stripped := filled[state.ClusterState](released).WithFeaturesListed()
	if len(stripped.Features) > 0 {
		t.Errorf("a state of the first release uses %s", stripped.Features)
	}
	atDefault := stripped
	atDefault.Config.Default()
	defaults := leavesOfState(t, atDefault)
	for path, value := range leavesOfState(t, filled[state.ClusterState](everything)) {
		if released(path) {
			continue
		}
		if defaults[path] != "" {
			t.Errorf("%s is stored at its default, which keeps a cluster from rolling back; give it omitzero, and no value in Default", path)
		}
		if slices.Contains(harmless, path) {
			continue
		}
		using := filled[state.ClusterState](func(p string) bool { return released(p) || p == path }).WithFeaturesListed()
		if len(using.Features) == 0 {
			t.Errorf("%s belongs to no feature, so the first release would drop it; add a row to features", path)
		}
		if got := stripped.CarriedOver(using, nil); leavesOfState(t, got)[path] != value || !slices.Equal(got.Features, using.Features) {
			t.Errorf("%s is lost when a command of the first release sends the state back; have its feature carry it", path)
		}
		if leavesOfState(t, stripped.CarriedOver(using, state.Understood()))[path] != "" {
			t.Errorf("%s cannot be turned off by a command that understands it", path)
		}
	}
}

func TestValuesThatTheFirstReleaseRejectsAreFeatures(t *testing.T) {
	const addressing, role, virtual = "addressing= in a store's URL", "backup.cronJob without credentialsSecret", "s3://backups?addressing=virtual"
	job := func(j api.CronJob) state.ClusterState {
		j.Schedule = "@daily"
		return state.ClusterState{Config: api.Cluster{Backup: api.Backup{CronJob: j}}}
	}
	for _, c := range []struct {
		state state.ClusterState
		want  string
	}{
		{state.ClusterState{Config: api.Cluster{Backup: api.Backup{Store: "/mnt/addressing=path"}}}, ""},
		{state.ClusterState{Config: api.Cluster{Backup: api.Backup{Store: virtual}}}, addressing},
		{state.ClusterState{Rollout: &state.Rollout{From: state.PodConfig{BackupStore: virtual}}}, addressing},
		{job(api.CronJob{Store: "/backups", Volume: api.BackupVolume{HostPath: "/mnt"}}), ""},
		{job(api.CronJob{Store: "s3://backups", CredentialsSecret: "s3"}), ""},
		{job(api.CronJob{Store: "s3://backups"}), role},
		{job(api.CronJob{Store: virtual}), addressing + " and " + role},
	} {
		if got := c.state.WithFeaturesListed().Features.String(); got != c.want {
			t.Errorf("%+v uses %q, want %q", c.state.Config.Backup, got, c.want)
		}
	}
}

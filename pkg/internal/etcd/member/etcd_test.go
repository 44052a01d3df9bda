package member

import (
	"testing"

	"go.etcd.io/etcd/server/v3/features"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestSettingsAndCorruptionChecksReachEtcd(t *testing.T) {
	host := ownHost(t)
	usual := etcdConfig(host, process.Launch{Settings: state.Settings{Quota: api.GiB}}, zap.NewNop())
	if gates := usual.ServerFeatureGate; gates.Enabled(features.InitialCorruptCheck) || gates.Enabled(features.CompactHashCheck) {
		t.Errorf("the gates are %v", gates)
	}
	migrating := host
	migrating.Policy.Migration = &state.Migration{}
	if !etcdConfig(migrating, process.Launch{}, zap.NewNop()).ServerFeatureGate.Enabled(features.InitialCorruptCheck) {
		t.Error("beside stock etcd, a member starts without any check")
	}
	slow := etcdConfig(host, process.Launch{Settings: state.Settings{Timing: api.TimingSlow}}, zap.NewNop())
	if got := [...]uint{usual.TickMs, usual.ElectionMs, slow.TickMs, slow.ElectionMs}; got != [...]uint{100, 1000, 500, 2500} {
		t.Errorf("the heartbeat and election time-out, as usual and slow, are %v", got)
	}
}

package controller

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestOnlyAPlannedOutageCountsAsMaintenanceAndNotForEver(t *testing.T) {
	target := plan.Target{Host: "cp-2"}
	for step, want := range map[plan.Step]state.Maintenance{
		plan.Promote{Target: target}:    {},
		plan.Drain{Target: target}:      {Host: "cp-2"},
		plan.Defragment{Target: target}: {Host: "cp-2"},
		plan.Restart{Target: target}:    {Host: "cp-2"},
		plan.Switch{Target: target}:     {Host: "cp-2", NewPod: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			var m maintenance
			if m.begin(step); m.current() != want {
				t.Errorf("%s: got %+v, want %+v", step, m.current(), want)
			}
			if time.Sleep(maintenanceLimit + time.Second); m.current().Host != "" {
				t.Errorf("%s: it has not ended", step)
			}
		})
	}
}

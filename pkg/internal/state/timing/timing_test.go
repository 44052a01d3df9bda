package timing

import (
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestEachLimitOutlastsWhatItWaitsFor(t *testing.T) {
	for _, name := range []api.Timing{api.TimingStandard, api.TimingSlow} {
		p := Of(name)
		for what, pair := range map[string][2]time.Duration{
			"a transfer outlasts raft's":                   {p.Transfer(), p.Election + p.Heartbeat},
			"half of a hold outlasts raft's transfer":      {p.Hold() / 2, p.Election + p.Heartbeat},
			"a step outlasts a hold":                       {p.Step(), p.Hold()},
			"a resignation outlasts a look and a transfer": {p.Resign(), p.HostReport() + p.Transfer()},
			"a proof outlasts a round trip":                {p.Proof(), 2 * p.Heartbeat},
			"a host's report outlasts its member's":        {p.HostReport(), p.MemberReport()},
			"etcd ends watches only after they have moved": {2 * p.Election, p.Proof() + p.Leaderless() + p.Election/2},
			"a step outlasts a drain":                      {p.Step(), p.Stalled()},
			"a stall outlasts stock etcd's default wait":   {p.Stalled(), Of(api.TimingStandard).Request()},
			"a controller's lease outlasts a stall":        {10 * time.Second, p.Stalled()},
		} {
			if pair[0] <= pair[1] {
				t.Errorf("%s: it is not so that %s: %v", name, what, pair)
			}
		}
	}
}

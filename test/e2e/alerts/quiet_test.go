//go:build heavy

package alerts

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/prometheus"
)

// quietScale is gentler than faultScale, because the cluster's own work takes as long as ever.
var quietScale = prometheus.Scale{Divisor: 15}

// staysQuiet fails if an alert has fired, or if one is still on its way to that.
func (m monitored) staysQuiet() {
	m.T.Helper()
	m.awaitsQuiet("ALERTS")
	e2e.Equal(m.T, "the alerts that have fired", m.fired(), nil)
}

func TestAlertsIgnoreAHandOverADefragmentationAndARollout(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{HoldAt: api.StageHandOver, Configure: exposed})
	c.Says("etcdpivot release")
	m := monitor(c, quietScale)
	keepWriting(c)
	m.awaits(`ALERTS{alertname="EtcdpivotInstallStuck",alertstate="pending"}`)
	c.Must(c.Resume(c.Ctx))
	c.Exits(api.BootstrapName, 0)
	c.Healthy()

	c.Bloat(8 * api.MiB)
	c.Expect(c.Etcdpivot(c.Ctx, "defrag"), 0, "cp-1", "cp-2", "cp-3")
	c.Expect(c.Apply(e2e.Quota(16*api.GiB)), 0)
	m.awaits(fmt.Sprintf("count(etcdpivot_db_quota_bytes == %d) == 3", int64(16*api.GiB)))
	m.staysQuiet()
}

func TestAlertsIgnoreTheRebootOfACordonedNode(t *testing.T) {
	c := e2e.Installed(t, exposed)
	m, h := monitor(c, quietScale), c.Leader()
	c.Expect(c.On(h.Name, "cordon", "--timeout", "1m"), 0)
	c.Must(h.Kill())
	// Without the cordon, EtcdpivotDegraded and EtcdpivotAgentDown would fire after five minutes.
	outage := model.Duration(quietScale.Of(7 * time.Minute))
	m.awaits(fmt.Sprintf(`min_over_time(etcdpivot_condition{type="Degraded",status="True"}[%s]) == 1 and on () max_over_time(up[%[1]s]) == 0`, outage))
	c.Must(h.Start())
	c.Expect(c.On(h.Name, "uncordon", "--timeout", "1m"), 0)
	c.Healthy()
	m.staysQuiet()
}

//go:build alerts

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/prometheus"
)

// quietScale is gentler than faultScale, because the cluster's own work takes as long as ever.
var quietScale = prometheus.Scale{Divisor: 15}

// staysQuiet fails if an alert has fired, or if one is still on its way to that.
func (m monitored) staysQuiet() {
	m.t.Helper()
	m.awaitsQuiet("ALERTS")
	equal(m.t, "the alerts that have fired", m.fired(), nil)
}

func TestAlertsIgnoreAHandOverADefragmentationAndARollout(t *testing.T) {
	c := start(t, sandbox.Options{HoldAt: api.StageHandOver, Configure: exposed})
	c.says("etcdpivot release")
	m := c.monitor(quietScale)
	c.keepWriting()
	m.awaits(`ALERTS{alertname="EtcdpivotInstallStuck",alertstate="pending"}`)
	c.must(c.Resume(c.ctx))
	c.exits(api.BootstrapName, 0)
	c.healthy()

	c.bloat(8 * api.MiB)
	c.expect(c.Etcdpivot(c.ctx, "defrag"), 0, "cp-1", "cp-2", "cp-3")
	c.expect(c.apply(quota(16*api.GiB)), 0)
	m.awaits(fmt.Sprintf("count(etcdpivot_db_quota_bytes == %d) == 3", int64(16*api.GiB)))
	m.staysQuiet()
}

func TestAlertsIgnoreTheRebootOfACordonedNode(t *testing.T) {
	c := installed(t, exposed)
	m, h := c.monitor(quietScale), c.leader()
	c.expect(c.on(h.Name, "cordon", "--timeout", "1m"), 0)
	c.must(h.Kill())
	// Without the cordon, EtcdpivotDegraded and EtcdpivotAgentDown would fire after five minutes.
	outage := model.Duration(quietScale.Of(7 * time.Minute))
	m.awaits(fmt.Sprintf(`min_over_time(etcdpivot_condition{type="Degraded",status="True"}[%s]) == 1 and on () max_over_time(up[%[1]s]) == 0`, outage))
	c.must(h.Start())
	c.expect(c.on(h.Name, "uncordon", "--timeout", "1m"), 0)
	c.healthy()
	m.staysQuiet()
}

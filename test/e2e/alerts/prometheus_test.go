//go:build heavy

package alerts

import (
	"fmt"
	"time"

	"github.com/prometheus/common/model"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/prometheus"
)

// monitored is a cluster that a Prometheus scrapes.
type monitored struct {
	*e2e.Cluster
	server *prometheus.Server
	scale  prometheus.Scale
}

func exposed(cfg *api.Cluster) { cfg.Metrics.Expose = true }

// monitor returns once every node that runs is being scraped.
func monitor(c *e2e.Cluster, scale prometheus.Scale) monitored {
	c.T.Helper()
	server, err := prometheus.Start(c.Sandbox, scale)
	c.Must(err)
	m := monitored{c, server, scale}
	m.awaits("up")
	m.awaits(m.scraped())
	return m
}

// settled is the range of a few scrapes and evaluations.
func (m monitored) settled() model.Duration { return model.Duration(m.scale.Of(2 * time.Minute)) }

// scraped is an expression that holds if every node that runs has reported its status in the last few scrapes.
func (m monitored) scraped() string {
	running := 0
	for _, h := range m.Nodes() {
		if m.Running(h.Name) {
			running++
		}
	}
	return fmt.Sprintf(`(count(min_over_time(up[%s]) == 1 and on (instance) etcdpivot_stage) or vector(0)) == %d`, m.settled(), running)
}

func (m monitored) query(expr string) model.Vector {
	m.T.Helper()
	result, err := m.server.Query(m.Ctx, expr)
	m.Must(err)
	return result
}

// awaits returns once the expression has a result.
func (m monitored) awaits(expr string) {
	m.T.Helper()
	m.Eventually(func() error {
		result, err := m.server.Query(m.Ctx, expr)
		if err != nil || len(result) > 0 {
			return err
		}
		// Asking more often would only take the CPU from the cluster.
		time.Sleep(400 * time.Millisecond)
		alerts, _ := m.server.Query(m.Ctx, "ALERTS")
		return fmt.Errorf("there is no result for %s; the alerts are:\n%v", expr, alerts)
	})
}

// awaitsQuiet waits until the selected alerts are neither firing nor pending. A failed scrape would end most alerts too,
// so that does not count.
func (m monitored) awaitsQuiet(selector string) {
	m.T.Helper()
	m.awaits(fmt.Sprintf("absent_over_time(%s[%s]) and on () %s", selector, m.settled(), m.scraped()))
}

// fired lists the alerts that have fired since Prometheus started.
func (m monitored) fired() (names []string) {
	m.T.Helper()
	for _, sample := range m.query(`count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1d]))`) {
		names = append(names, string(sample.Metric[model.AlertNameLabel]))
	}
	return names
}

// repeatedly calls do five times a second, until the test ends.
func repeatedly(c *e2e.Cluster, do func()) {
	done := make(chan struct{})
	c.T.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ; c.Ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			do()
		}
	}()
}

// keepWriting gives the disks and the archive something to do. A write that fails shows in the alerts.
func keepWriting(c *e2e.Cluster) {
	client := c.EtcdOf()
	repeatedly(c, func() { _, _ = client.Put(c.Ctx, "/pulse", "") })
}

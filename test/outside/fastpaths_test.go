package outside

import (
	"context"
	"net/http"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// fastPaths counts what etcdpivot's own code has served in place of etcd's. A suite proves nothing about that code
// unless it has reached it.
type fastPaths struct{ FastRanges, ReplayedEvents int }

// observe keeps the highest sums over the nodes, because a member that restarts counts from 0 again.
func (f *fastPaths) observe(ctx context.Context, t *testing.T, s *sandbox.Sandbox) {
	t.Helper()
	var now fastPaths
	for _, h := range s.Nodes() {
		client := http.Client{Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:2381/metrics", nil)
		must(t, err)
		resp, err := client.Do(req)
		must(t, err)
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(resp.Body)
		must(t, resp.Body.Close())
		must(t, err)
		value := func(name string) (sum int) {
			for _, m := range families[name].GetMetric() {
				sum += int(m.GetCounter().GetValue())
			}
			return sum
		}
		now.FastRanges += value("etcdpivot_fast_ranges_total")
		now.ReplayedEvents += value("etcdpivot_replayed_events_total")
	}
	f.FastRanges, f.ReplayedEvents = max(f.FastRanges, now.FastRanges), max(f.ReplayedEvents, now.ReplayedEvents)
}

package agent

import (
	"context"
	"io"
	"net/http"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/metrics"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func (a *Agent) registerMetrics() {
	// The plain process_ and go_ metrics are the member's, as etcd's dashboards expect.
	a.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "etcdpivot_agent"}))
	a.registry.MustRegister(metrics.NewCollector(a.scrape))
}

func (a *Agent) scrape() metrics.Sources {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	// What is missing from an agent that is starting or busy is left out of the scrape.
	status, _ := a.Status(ctx)
	report, _ := a.Report(ctx, state.ReportRequest{})
	return metrics.Sources{Status: status, Report: report, Bundle: a.opts.Bundle.Dir, Publisher: a.publisher.Certificate()}
}

// writeMetrics gives the agent's metrics and then etcd's, whose names do not overlap.
func (a *Agent) writeMetrics(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	families, _ := a.registry.Gather()
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(w, family)
	}
	etcd, err := a.Member()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	if body, err := process.Metrics.Open(ctx, etcd, rpc.None{}); err == nil {
		defer body.Close()
		_, _ = io.Copy(w, body)
	}
}

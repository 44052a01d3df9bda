package server

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/common/expfmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

type proofMetrics struct {
	lag    prometheus.Gauge
	proofs *prometheus.CounterVec
}

// proofMetricsOnce registers on first use, which keeps these out of the agent's registry.
var proofMetricsOnce = sync.OnceValue(func() proofMetrics {
	return proofMetrics{
		lag: promauto.NewGauge(prometheus.GaugeOpts{
			Name: "etcdpivot_watch_lag_seconds", Help: "How long a watch took to reach the current revision in the last freshness proof. A failed proof counts as 3.",
		}),
		proofs: promauto.NewCounterVec(prometheus.CounterOpts{
			Name: "etcdpivot_freshness_proofs_total", Help: "Freshness proofs by result.",
		}, []string{"result"}),
	}
})

func observeProof(took time.Duration, passed bool) {
	m, result := proofMetricsOnce(), "passed"
	if !passed {
		took, result = proofLimit, "failed"
	}
	m.lag.Set(took.Seconds())
	m.proofs.WithLabelValues(result).Inc()
}

func writeMetrics(_ context.Context, _ rpc.None, w http.ResponseWriter) error {
	families, err := prometheus.DefaultGatherer.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}

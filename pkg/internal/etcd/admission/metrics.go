package admission

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	waits         *prometheus.HistogramVec
	waiting, held *prometheus.GaugeVec
	disconnects   prometheus.Counter
}

// registerMetrics runs on first use, which keeps these out of the agent's registry.
var registerMetrics = sync.OnceValue(func() metrics {
	byLane := []string{"lane"}
	return metrics{
		waits: promauto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "etcdpivot_admission_wait_seconds", Help: "How long large calls waited for their turn, by lane.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}, byLane),
		waiting: promauto.NewGaugeVec(prometheus.GaugeOpts{
			Name: "etcdpivot_admission_waiting", Help: "Large calls that are waiting for their turn, by lane.",
		}, byLane),
		held: promauto.NewGaugeVec(prometheus.GaugeOpts{
			Name: "etcdpivot_admission_held_bytes", Help: "Bytes of the large calls that are under way or unread, by lane.",
		}, byLane),
		disconnects: promauto.NewCounter(prometheus.CounterOpts{
			Name: "etcdpivot_admission_disconnects_total", Help: "Connections that were closed because their unread replies filled the memory.",
		}),
	}
})

type laneMetrics struct {
	waits         prometheus.Observer
	waiting, held prometheus.Gauge
}

func (m metrics) ofLane(name string) laneMetrics {
	return laneMetrics{m.waits.WithLabelValues(name), m.waiting.WithLabelValues(name), m.held.WithLabelValues(name)}
}

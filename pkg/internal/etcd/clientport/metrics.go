package clientport

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct{ ranges, replayed prometheus.Counter }

// registerMetrics runs on first use, which keeps these out of the agent's registry.
var registerMetrics = sync.OnceValue(func() metrics {
	return metrics{
		ranges: promauto.NewCounter(prometheus.CounterOpts{
			Name: "etcdpivot_fast_ranges_total", Help: "Ranges and counts that were served from the stored records and the remembered counts.",
		}),
		replayed: promauto.NewCounter(prometheus.CounterOpts{
			Name: "etcdpivot_replayed_events_total", Help: "Past events that were sent to new watches.",
		}),
	}
})

package pace

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Disk reads how long the etcd in this process waits for its disks. It writes nothing itself.
type Disk struct{ log, database histogram }

// NewDisk finds etcd's histograms. Gathering all metrics every second instead would cost more than an idle member does.
func NewDisk() *Disk {
	return &Disk{
		log:      histogram{metric: EtcdMetric("etcd_disk_wal_fsync_duration_seconds", "The latency distributions of fsync called by WAL.")},
		database: histogram{metric: EtcdMetric("etcd_disk_backend_commit_duration_seconds", "The latency distributions of commit called by backend.")},
	}
}

// Sample returns the means since the last call.
func (d *Disk) Sample() Sample { return Sample{Log: d.log.mean(), Database: d.database.mean()} }

// LoggedBytes returns a function that tells how much the etcd in this process has written to its log.
func LoggedBytes() func() int64 {
	metric := EtcdMetric("etcd_disk_wal_write_bytes_total", "Total number of bytes written in WAL.")
	return func() int64 {
		var now dto.Metric
		_ = metric.Write(&now)
		return int64(now.GetGauge().GetValue())
	}
}

type histogram struct {
	metric prometheus.Metric
	sum    float64
	count  uint64
}

// EtcdMetric returns a metric that etcd has registered but does not export. The registry hands it to whoever tries to
// register another with the same name and help.
func EtcdMetric(name, help string) prometheus.Metric {
	other := prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](prometheus.Register(other)); ok {
		return taken.ExistingCollector.(prometheus.Metric)
	}
	return other
}

func (h *histogram) mean() (mean time.Duration) {
	var now dto.Metric
	_ = h.metric.Write(&now)
	sum, count := now.GetHistogram().GetSampleSum(), now.GetHistogram().GetSampleCount()
	if count > h.count {
		mean = time.Duration((sum - h.sum) / float64(count-h.count) * float64(time.Second))
	}
	h.sum, h.count = sum, count
	return mean
}

package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/metrics"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// serveHealthOnLoopback starts before all else, so that the kubelet sees an agent that is merely blocked as alive.
func (a *Agent) serveHealthOnLoopback(ctx context.Context) {
	cfg := a.State().Config
	a.serveHealth(ctx, cfg.HealthAddress(a.Name()))
}

// serveHealthAt follows metrics.expose.
func (a *Agent) serveHealthAt(ctx context.Context, addr netip.Addr) {
	for ctx.Err() == nil {
		serving, stop := a.store.Adopted.Until(ctx, a.store.Adopted.Epoch())
		if a.State().Config.Metrics.Expose && !addr.IsLoopback() {
			a.serveHealth(serving, addr)
		}
		<-serving.Done()
		stop()
	}
}

func (a *Agent) serveHealth(ctx context.Context, addr netip.Addr) {
	mux := http.NewServeMux()
	// Liveness asks nothing of etcd: a restart cures neither a lost quorum nor a full database.
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = a.State(), a.supervisor.Status() // These hang if a lock is stuck.
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		status := a.supervisor.Status()
		if why := status.WhyNotReady(); why != "" {
			w.Header().Set(rollout.CauseHeader, cmp.Or(status.Obstacle.Cause, why))
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /metrics", a.writeMetrics)
	server := newServer(mux)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()

	at := net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, a.State().Config.Ports.Metrics))
	for told := false; ; told = true {
		l, err := net.ListenTCP("tcp", at)
		if err == nil {
			_ = server.Serve(l)
			return
		}
		if !told {
			klog.ErrorS(err, "Cannot serve health and metrics; stop the program that holds the port, or change ports.metrics")
		}
		if !wake.Sleep(ctx, retryPause) {
			return
		}
	}
}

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

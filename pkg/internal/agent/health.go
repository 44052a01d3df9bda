package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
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

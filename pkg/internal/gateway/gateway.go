// Package gateway is the TCP proxy on each host that gives kube-apiserver one stable address for etcd. It does not terminate TLS.
//
// A list of members would not do: gRPC backs off for up to two minutes
// from a member that was listed before it existed.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// Options configure a gateway.
type Options struct {
	Bundle *bundle.Bundle
	// Join names further hosts to look for members on.
	Join []string
	// Listen replaces 127.0.0.1 and the configured port.
	Listen netip.AddrPort
	// GracePeriod is how long the gateway keeps serving connected clients after it is told to stop.
	GracePeriod time.Duration
}

// Run forwards connections until stop has ended and its clients have gone. At a shutdown
// kube-apiserver is told to stop at the same moment, and still has requests to finish.
func Run(stop context.Context, opts Options) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	if !opts.Listen.IsValid() {
		opts.Listen = opts.Bundle.Config().GatewayAddress()
	}
	r, err := newRouter(opts)
	if err != nil {
		return err
	}
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(opts.Listen))
	if err != nil {
		return fmt.Errorf("%w; stop the program that holds the port, or change ports.gateway", err)
	}
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	klog.InfoS("The gateway listens", "address", opts.Listen)

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { r.run(ctx) })
	var clients atomic.Int32
	running.Go(func() {
		defer cancel()
		<-stop.Done()
		waitForClients(&clients, opts.GracePeriod)
	})
	for {
		conn, err := l.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return nil
		case err != nil:
			klog.ErrorS(err, "Cannot accept a connection")
			wake.Sleep(ctx, 100*time.Millisecond)
		default:
			clients.Add(1)
			running.Go(func() {
				defer clients.Add(-1)
				r.forward(ctx, conn)
			})
		}
	}
}

// waitForClients returns once no client has been connected for a while. A drained member's clients reconnect within milliseconds.
func waitForClients(clients *atomic.Int32, limit time.Duration) {
	klog.InfoS("The gateway stops once its clients have gone", "connections", clients.Load(), "gracePeriod", limit)
	for began, seen := time.Now(), time.Now(); time.Since(began) < limit && time.Since(seen) < 3*reconcileInterval; time.Sleep(urgentPause) {
		if clients.Load() > 0 {
			seen = time.Now()
		}
	}
}

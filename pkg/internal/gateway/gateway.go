// Package gateway gives kube-apiserver one stable address for etcd. It forwards TCP and ends no TLS.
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
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
)

// Options configure a gateway.
type Options struct {
	Bundle *bundle.Bundle
	// Join names further hosts to look for members on.
	Join []string
	// Listen replaces 127.0.0.1 and the configured port.
	Listen netip.AddrPort
}

// Run forwards connections until ctx ends.
func Run(ctx context.Context, opts Options) error {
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
	for {
		conn, err := l.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return nil
		case err != nil:
			klog.ErrorS(err, "Cannot accept a connection")
			wake.Sleep(ctx, 100*time.Millisecond)
		default:
			running.Go(func() { r.forward(ctx, conn) })
		}
	}
}

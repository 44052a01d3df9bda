package swap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// ReplaceGateway restarts the gateway of an installed bundle with the config's image, or with the binary that is on the host.
// It stops kube-apiserver meanwhile, so that a load balancer takes the requests elsewhere. It reports whether there was anything to do.
func ReplaceGateway(ctx context.Context, b *bundle.Bundle, own state.Member, all []state.Member, opts Options) (bool, error) {
	s, unlock, err := begin(b, own, all, opts)
	if err != nil {
		return false, err
	}
	defer unlock()
	journal := b.GatewayReplacementFile()
	before, begun, err := journal.Read()
	if err != nil {
		return false, fail.Invalid.Wrap(err)
	}
	if !begun {
		var due bool
		if before, due, err = s.planReplacement(ctx); err != nil || s.DryRun {
			return due, err
		} else if !due {
			// A run may have been killed just before it gave the turn up.
			return false, s.steps().ReleaseTurn(ctx)
		}
		if err := s.steps().TakeTurn(ctx); err != nil {
			return false, err
		}
		if err := journal.Write(before); err != nil {
			return false, errors.Join(err, s.steps().ReleaseTurn(ctx))
		}
	}
	s.host.APIServer = before.APIServer
	failure := s.StopAPIServer(ctx)
	fault.Point("gateway-apiserver-stopped")
	if failure == nil {
		failure = s.restartGateway(ctx, func(path string) error { return s.gateway().Write(path, s.config(), b.HostName) })
	}
	ctx = context.WithoutCancel(ctx)
	if failure != nil {
		s.say("Starting the gateway as it was: %v.", failure)
		err = s.restartGateway(ctx, func(path string) error { return atomicfile.Write(path, []byte(before.Manifest), atomicfile.Public) })
	}
	if err == nil && before.APIServer.Exists() {
		s.say("Starting kube-apiserver.")
		starting, cancel := s.limit(ctx)
		defer cancel()
		err = runAPIServer(starting, before.APIServer)
	}
	if err != nil {
		return true, fail.Failed.Errorf("%w. This node keeps the turn; mend that, and run this again", err)
	}
	return true, errors.Join(failure, os.Remove(string(journal)), s.steps().ReleaseTurn(ctx))
}

// planReplacement changes nothing.
func (s *swap) planReplacement(ctx context.Context) (before state.GatewayReplacement, due bool, err error) {
	cfg, gateway := s.config(), s.gateway()
	if !gateway.Defined(ctx) {
		return before, false, fail.Unsafe.Errorf(`%s does not exist; if you run the gateway yourself, restart it while its kube-apiserver is stopped`, gateway)
	}
	switch running := gateway.Service.(type) {
	case service.Unit:
		due = !running.Runs(ctx, cfg.Paths.Binary)
	case service.Pod:
		old, err := os.ReadFile(running.Manifest)
		wanted, renderErr := gateway.Render(cfg, s.bundle.HostName)
		if err := errors.Join(err, renderErr, s.checkImages(ctx, cfg.GatewayImage)); err != nil {
			return before, false, err
		}
		before.Manifest, due = string(old), !bytes.Equal(old, wanted)
	}
	if !due {
		return before, false, nil
	}
	if before.APIServer = s.findAPIServer(ctx); !before.APIServer.Exists() && !s.MayPause {
		return before, true, fail.Unsafe.Errorf("this host has no kube-apiserver that could be stopped first, so any client of its gateway is cut off for a moment; accept that with --yes")
	}
	return before, true, s.steps().CheckAhead(ctx)
}

// restartGateway writes a pod's manifest with write. A unit keeps its file.
func (s *swap) restartGateway(ctx context.Context, write func(path string) error) error {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	s.say("Restarting %s.", s.gateway())
	if err := s.gateway().Stop(ctx); err != nil {
		return err
	}
	fault.Point("gateway-stopped")
	if pod, ok := s.gateway().Service.(service.Pod); ok {
		if err := pod.Define(ctx, write); err != nil {
			return err
		}
	}
	return s.runGateway(ctx)
}

// runGateway returns once it listens.
func (s *swap) runGateway(ctx context.Context) error {
	if err := s.gateway().Start(ctx); err != nil {
		return err
	}
	return wake.Until(ctx, service.PollInterval, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.config().GatewayAddress().String())
		if err != nil {
			return fmt.Errorf("%s has not started: %w", s.gateway(), err)
		}
		return conn.Close()
	})
}

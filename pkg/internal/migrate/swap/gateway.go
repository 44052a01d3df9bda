package swap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// cordonMargin is what a cordon must last beside the parts of a replacement: for the drain, and until it is given back.
const cordonMargin = 2 * time.Minute

// ReplaceGateway restarts the gateway of an installed bundle with the config's image, or with the binary that is on the
// host. It cordons the host and stops kube-apiserver meanwhile, so that a load balancer takes the requests elsewhere.
// It reports whether there was anything to do. During a migration it only finishes what an earlier run has begun.
func ReplaceGateway(
	ctx context.Context, b *bundle.Bundle, own state.Member, all []state.Member, cordon Cordon, opts Options,
) (bool, error) {
	migration := b.State.Migration != nil
	if migration {
		own, all = migrating(b)
	}
	s, unlock, err := begin(b, own, all, opts)
	if err != nil {
		return false, err
	}
	defer unlock()
	if migration && s.host.Runner == state.RunnerSwapping {
		// The turn and kube-apiserver belong to the swap of this host's member.
		return false, errMigrating
	}
	if migration || !s.canSpareVoter() {
		cordon = nil
	}
	// Each of four parts has its limit: stopping kube-apiserver, the new gateway, the old one, and starting kube-apiserver.
	ttl := 4*time.Duration(s.config().RolloutTimeout) + cordonMargin
	r := replacement{
		Options: opts, name: b.HostName, host: s, file: b.GatewayReplacementFile(),
		cordon: cordon, ttl: ttl, migrating: migration,
	}
	return r.run(ctx)
}

func (s *swap) canSpareVoter() bool {
	voters := slices.DeleteFunc(slices.Clone(s.cluster.all), func(m state.Member) bool { return m.Learner })
	return len(voters) >= 3
}

func (s *swap) inService(ctx context.Context, before state.GatewayReplacement) bool {
	server := before.APIServer
	return s.gateway().Running(ctx) && (!server.Exists() || service.Of(server, service.APIServer).Running(ctx))
}

// releaseLeftoverTurn does not wait for a cluster that cannot be read, since there is hardly ever such a turn.
func (s *swap) releaseLeftoverTurn(ctx context.Context) error {
	if view, _ := s.cluster.Read(ctx); view.Turn != s.bundle.HostName {
		return nil
	}
	return s.steps().ReleaseTurn(ctx)
}

func (s *swap) restart(ctx context.Context, before state.GatewayReplacement) (failure, stuck error) {
	s.host.APIServer = before.APIServer
	failure = s.StopAPIServer(ctx)
	fault.Point("gateway-apiserver-stopped")
	if failure == nil {
		failure = s.restartGateway(ctx, func(path string) error {
			return s.gateway().Write(path, s.config(), s.bundle.HostName)
		})
	}
	ctx = context.WithoutCancel(ctx)
	if failure != nil {
		s.say("Starting the gateway as it was: %v.", failure)
		stuck = s.restartGateway(ctx, func(path string) error {
			return atomicfile.Write(path, []byte(before.Manifest), atomicfile.Public)
		})
	}
	if stuck != nil || !before.APIServer.Exists() {
		return failure, stuck
	}
	s.say("Starting kube-apiserver.")
	ctx, cancel := s.limit(ctx)
	defer cancel()
	return failure, runAPIServer(ctx, before.APIServer)
}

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
	if s.canSpareVoter() {
		// The leader judges the other members when it grants the cordon.
		return before, true, nil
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

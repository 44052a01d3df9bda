package swap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/adoption"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// readoptCure says how a node's bundle is changed before its member is taken over.
const readoptCure = "in the cluster.yaml that adopt wrote, run adopt again, and copy this node's new bundle here"

// Adopt takes over the stock member of a host that b's Migration lists. It does nothing if that has been done.
func Adopt(ctx context.Context, b *bundle.Bundle, to install.Options, opts Options) error {
	own, all := migrating(b)
	s, unlock, err := begin(b, own, all, opts)
	if err != nil {
		return err
	}
	defer unlock()
	switch {
	case s.host.Runner == state.RunnerEtcdpivot:
		// No more than the turn is left to give up.
		return s.steps().Run(ctx, s.host.Runner, state.RunnerEtcdpivot)
	case s.host.Runner == "" && b.State.Migration.Eject:
		return nil
	case s.host.Runner != state.RunnerSwapping:
		if err := s.planAdoption(ctx); err != nil {
			return err
		}
	}
	if _, err := install.Copy(b, to); err != nil {
		return err
	}
	s.from, s.to = s.stockSide(), s.ourSide()
	if err = s.Record(s.host.Runner); err == nil {
		err = s.startGateway(ctx)
	}
	if err == nil {
		err = s.steps().Run(ctx, s.host.Runner, state.RunnerEtcdpivot)
	}
	if err != nil && s.host.Runner == state.RunnerStock {
		return errors.Join(err, s.removeOurs(ctx))
	}
	if err == nil {
		s.adviseAfterAdoption()
	}
	return err
}

// planAdoption fills in the journal, and finds what would spoil the swap. It changes nothing.
func (s *swap) planAdoption(ctx context.Context) (err error) {
	cfg := s.config()
	found := slices.DeleteFunc(service.Etcd(cfg.Ports.Peer).Find(ctx, cfg.Paths.Manifests), func(p state.Program) bool { return !adoption.Runs(p, s.member) })
	switch {
	case len(found) == 0:
		return cmp.Or(service.CheckEtcdConfig(ctx, cfg.Paths.Manifests),
			fail.Unsafe.Errorf("no stock etcd runs member %s on this host; use this host's own bundle, and start its etcd if that is stopped", s.member.Name))
	case len(found) > 1:
		return fail.Unsafe.Errorf("both %s and %s run member %s; remove the copy, which the kubelet takes for a pod too", found[0].Manifest, found[1].Manifest, s.member.Name)
	case !found[0].Exists():
		return fail.Unsafe.Errorf(`this host's etcd is neither a static pod in %s nor the main process of a systemd unit; see "By hand" in docs/install/adopt.md`, cfg.Paths.Manifests)
	}
	server := s.findAPIServer(ctx)
	s.host = state.StockHost{Etcd: found[0], APIServer: server, StockAPIServer: server, Runner: state.RunnerStock}
	stock, ours := s.stockSide().data, s.ourSide().data
	if err := stock.checkMove(ours); errors.Is(err, errOtherFileSystem) {
		return fail.Unsafe.Errorf("%w; set this node's storage.dataDir to a directory such as %s/etcdpivot %s", err, stock.root, readoptCure)
	} else if err != nil {
		return err
	}
	if s.host.UID, s.host.GID, err = ownerOf(stock.parts()[0]); err != nil {
		return err
	}
	if err := errors.Join(adoption.CheckRoom(s.host.Etcd), s.checkAddresses(ctx), install.Conflict(s.bundle, "/")); err != nil {
		return err
	}
	if cfg.Runtime == api.RuntimeStaticPod {
		if err := s.checkImages(ctx, cfg.Image, cfg.GatewayImage); err != nil {
			return fmt.Errorf(`%w, from the archive that "etcdpivot image save" writes`, err)
		}
	}
	return s.steps().CheckAhead(ctx)
}

// checkAddresses refuses to drop an address that clients may use, or to take a port that is in use.
func (s *swap) checkAddresses(ctx context.Context) error {
	cfg := s.config()
	served, err := adoption.ListenAddresses(s.host.Etcd.Flags)
	if err != nil {
		return fail.Unsafe.Wrap(err)
	}
	for _, at := range served {
		if at != netip.AddrPortFrom(s.member.Address, cfg.Ports.Client) && !slices.Contains(cfg.ClientPort.ExtraAddresses, at) {
			return fail.Unsafe.Errorf("this host's etcd also listens on %s; add that to clientPort.extraAddresses %s", at, readoptCure)
		}
	}
	needed := []netip.AddrPort{netip.AddrPortFrom(s.member.Address, cfg.Ports.Agent)}
	if !s.gateway().Running(ctx) {
		needed = append(needed, cfg.GatewayAddress())
	}
	for _, at := range needed {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		if err != nil {
			return fail.Unsafe.Errorf("%w; stop the program that holds the port, or change ports %s", err, readoptCure)
		}
		_ = l.Close()
	}
	return nil
}

// startGateway comes before anything is stopped, and so proves that the image or the binary runs on this host.
func (s *swap) startGateway(ctx context.Context) error {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	if err := errors.Join(s.define(ctx, s.gateway()), s.define(ctx, s.node())); err != nil {
		return err
	}
	defer fault.Point("swap-gateway-started")
	return s.runGateway(ctx)
}

func (s *swap) adviseAfterAdoption() {
	switch server := s.host.APIServer; {
	case !server.Exists():
		s.say("This host has no kube-apiserver that could be switched. %s", ClientAdvice(s.config()))
	case server.Unprivileged:
		s.Report.Warn("kube-apiserver does not run as root, so it keeps its own client certificate, which etcdpivot does not renew.")
	case server.Unit != "":
		s.say("%s now holds kube-apiserver's command, and overrides the unit's own.", service.Unit(server.Unit).CommandFile())
	}
	if dir := s.to.data.root; strings.HasPrefix(dir+"/", render.KubeadmDataDir+"/") {
		s.Report.Warn(fmt.Sprintf(`the data is in %s, and "kubeadm reset" empties %s.`, dir, render.KubeadmDataDir))
	}
}

// ClientAdvice says what to change on clients that a swap does not restart.
func ClientAdvice(cfg *api.Cluster) string {
	flags := strings.Join(service.WithFlags([]string{""}, GatewayFlags(cfg))[1:], " ")
	return "Other clients keep working at the members' addresses, and should list all of them. One on a node is better off with its gateway: " + flags
}

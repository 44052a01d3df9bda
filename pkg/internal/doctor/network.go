package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-semver/semver"
	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const callTimeout = 2 * time.Second

// checkPorts runs only before the install. Afterwards the agent itself reports a port that it cannot bind.
func (h Host) checkPorts(_ context.Context, f *findings) {
	if h.Agent != nil || !h.address.IsValid() {
		return
	}
	cfg, ports := h.Bundle.Config(), h.Bundle.Config().Ports
	for _, port := range []struct {
		name   string
		at     netip.AddrPort
		report func(problem.Problem)
	}{
		{"client", netip.AddrPortFrom(h.address, ports.Client), f.fail},
		{"peer", netip.AddrPortFrom(h.address, ports.Peer), f.fail},
		{"agent", netip.AddrPortFrom(h.address, ports.Agent), f.fail},
		{"metrics", netip.AddrPortFrom(cfg.HealthAddress(h.Bundle.HostName), ports.Metrics), f.fail},
		// Our own gateway may well have been started first.
		{"gateway", cfg.GatewayAddress(), f.warn},
	} {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(port.at))
		if err != nil {
			taken := problem.PortTaken.New("the %s port %s cannot be opened: %w", port.name, port.at, agentapi.StableError(err))
			port.report(taken.With("ports." + port.name))
			continue
		}
		_ = l.Close()
	}
	if len(*f) == 0 {
		f.ok("all five are free")
	}
}

// checkLinks tests the connections from this host. The other agents test the opposite direction.
func (h Host) checkLinks(ctx context.Context, f *findings) {
	d := h.Bundle.State
	others := slices.DeleteFunc(d.ExpectedHosts(), func(name string) bool {
		// A stock member would fail the handshake, because its certificate is not a host's.
		_, mayBeStock := d.Migration.MemberOn(name)
		return name == h.Bundle.HostName || len(d.Addresses(name)) == 0 || mayBeStock
	})
	results := make([]findings, len(others))
	var checking sync.WaitGroup
	for i, name := range others {
		checking.Go(func() {
			h.checkLink(ctx, &results[i], name, netip.AddrPortFrom(d.Addresses(name)[0], d.Config.Ports.Peer))
		})
	}
	checking.Wait()
	*f = slices.Concat(results...)
}

func (h Host) checkLink(ctx context.Context, f *findings, name string, at netip.AddrPort) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := h.Client.Handshake(ctx, name, at)
	broken := agentapi.BrokenLink(h.Bundle.HostName, name, "peer", at, err)
	unlessDown := broken.Hinting("Also check that " + name + " is up, with its own bundle")
	switch installed := h.Bundle.State.Installed; {
	case err == nil:
		f.ok("reaches the peer port of %s", name)
	case errors.Is(err, syscall.ECONNREFUSED) && !installed:
		f.ok("reaches %s, whose peer port is not open yet", name)
	case errors.Is(err, agentapi.ErrLargePackets):
		f.fail(broken)
	case h.Agent == nil && !installed:
		f.warn(unlessDown)
	default:
		f.fail(unlessDown)
	}
}

func (h Host) checkClocks(ctx context.Context, f *findings) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	compared := 0
	for answer := range agentapi.AskAll(ctx, h.Client, agentapi.Contacts(h.Bundle.State, h.Join, h.Bundle.HostName), agentapi.Report, state.ReportRequest{}) {
		if answer.Err != nil {
			continue
		}
		compared++
		if skew := answer.Reply.Clock.Sub(fault.Now()); skew.Abs() > view.MaxSkew {
			f.warn(problem.ClockWrong.New("the clock of %s is %s", answer.Reply.Name, status.DescribeSkew(skew)))
		}
	}
	if len(*f) == 0 && compared > 0 {
		f.ok("within %s of %d other hosts", view.MaxSkew, compared)
	}
}

// checkVersion asks what really answers on the client port, which a shadowing manifest may have started.
func (h Host) checkVersion(ctx context.Context, f *findings) {
	version, source := etcdversion.Version, "this binary embeds"
	if answered, err := h.askVersion(ctx); err == nil {
		version, source = answered, "the client port is served by"
	}
	if soundWatchProgress(version) {
		f.ok("%s etcd %s", source, version)
		return
	}
	f.fail(problem.UnsoundEtcd.New("%s etcd %s, whose watch progress is unsound, so kube-apiserver's cache could serve stale lists", source, version))
}

func (h Host) askVersion(ctx context.Context) (string, error) {
	cfg, err := h.Bundle.Credentials().ClientTLS(pki.AnyHost)
	if err != nil {
		return "", err
	}
	// The server is not verified, because this check looks for a foreign etcd, and reads only its version.
	cfg.VerifyConnection = nil
	client := http.Client{Timeout: callTimeout, Transport: &http.Transport{TLSClientConfig: cfg, DisableKeepAlives: true}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, api.URL(h.address, h.Bundle.Config().Ports.Client)+"/version", nil)
	if err != nil || !h.address.IsValid() {
		return "", errors.Join(err, errors.New("no address"))
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	var versions etcdversion.Versions
	if err := json.NewDecoder(http.MaxBytesReader(nil, resp.Body, 4096)).Decode(&versions); err != nil {
		return "", err
	}
	_, err = semver.NewVersion(versions.Server)
	return versions.Server, err
}

func soundWatchProgress(version string) bool {
	v := semver.New(version)
	if v.Major == 3 && v.Minor == 4 {
		return v.Patch >= 31
	}
	return !v.LessThan(*semver.New("3.5.13"))
}

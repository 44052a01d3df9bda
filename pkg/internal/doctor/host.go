// Package doctor checks a host, before an install or in a running cluster, and names each cause with its cure.
package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// Host is the machine that this process runs on.
type Host struct {
	Bundle     *bundle.Bundle
	Dir        datadir.Dir
	Kubeconfig string
	Join       []string
	Client     *agentapi.Client
	// Agent is the running agent's report, or nil before the install.
	Agent *state.Report

	record  state.Record
	address netip.Addr
}

type findings []api.Finding

func (f *findings) ok(format string, args ...any) {
	*f = append(*f, api.Finding{Severity: api.SeverityOK, Cause: fmt.Sprintf(format, args...)})
}

func (f *findings) warn(p problem.Problem) { *f = append(*f, p.Finding("", api.SeverityWarning)) }
func (f *findings) fail(p problem.Problem) { *f = append(*f, p.Finding("", api.SeverityError)) }

func (f findings) of(host, check string) []api.Finding {
	for i := range f {
		f[i].Host, f[i].Check = host, check
	}
	return f
}

// Check runs every check of one host. None changes anything but for a scratch file.
func (h Host) Check(ctx context.Context) []api.Finding {
	name := h.Bundle.HostName
	located := h.locate().of(name, "address")
	// Before an adoption, stock etcd has the ports, the data and its manifest. Curing that would take the member down.
	stock := h.runsStock(ctx)
	unlessStock := func(check func(context.Context, *findings)) func(context.Context, *findings) {
		if stock {
			return func(_ context.Context, f *findings) {
				f.ok(`left to "etcdpivot install", which takes over from stock etcd`)
			}
		}
		return check
	}
	checks := []struct {
		name string
		run  func(context.Context, *findings)
	}{
		{"ports", unlessStock(h.checkPorts)},
		{"links", h.checkLinks},
		{"clock", h.checkClocks},
		{"certificates", h.checkCertificates},
		{"data", unlessStock(h.checkData)},
		{"space", h.checkSpace},
		{"fsync", h.checkFsync},
		{"manifests", unlessStock(h.checkManifests)},
		{"api", h.checkAPI},
		{"version", h.checkVersion},
	}
	results := make([][]api.Finding, len(checks))
	var checking sync.WaitGroup
	for i, check := range checks {
		checking.Go(func() {
			results[i] = runCheck(ctx, check.run).of(name, check.name)
		})
	}
	checking.Wait()
	return append(located, slices.Concat(results...)...)
}

// runsStock reports whether this host's member is a stock etcd that is still to be adopted.
func (h Host) runsStock(ctx context.Context) bool {
	cfg := h.Bundle.Config()
	_, migrates := h.Bundle.State.Migration.MemberOn(h.Bundle.HostName)
	return migrates && h.Agent == nil && len(service.Etcd(cfg.Ports.Peer).Find(ctx, cfg.Paths.Manifests)) > 0
}

// runCheck abandons a check that hangs, since no deadline ends a read from a dead file system.
func runCheck(ctx context.Context, check func(context.Context, *findings)) (f findings) {
	done := make(chan findings, 1)
	go func() {
		var found findings
		check(ctx, &found)
		done <- found
	}()
	select {
	case f = <-done:
	case <-time.After(checkLimit):
		f.fail(problem.CheckHangs.New("the check did not finish within %s", checkLimit))
	}
	return f
}

func (h *Host) locate() (f findings) {
	var err error
	if h.record, _, err = h.Bundle.RecordFile().Read(); err != nil {
		f.fail(problem.DiskUnusable.Of(err))
	}
	local, err := hostaddr.Read()
	if err == nil {
		h.address, err = local.Choose(h.Bundle.Config(), h.Bundle.HostName, h.record.Address)
	}
	switch state := local.StateOf(h.address); {
	case err != nil:
		f.fail(problem.AddressMissing.Of(err))
	case state != hostaddr.Stable:
		f.warn(problem.AddressUnstable.New("takes part as %s, which is %s and may expire", h.address, state))
	default:
		f.ok("takes part as %s", h.address)
	}
	return f
}

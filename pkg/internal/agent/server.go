package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/doctor"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// requestTimeout is how long a caller may take to send its request.
const requestTimeout = 5 * time.Second

func newServer(h http.Handler) *http.Server {
	return &http.Server{
		Handler: h, ReadTimeout: requestTimeout, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0),
	}
}

// serveAPI listens on every address if addr is not valid.
func (a *Agent) serveAPI(addr netip.Addr) (stop func(), err error) {
	raw, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, a.State().Config.Ports.Agent)))
	if err != nil {
		return nil, fmt.Errorf("%w; stop the program that holds the port, such as another etcdpivot, or change ports.agent", err)
	}
	// Revocation is checked at each request instead, so that a removed host can be told, and stop.
	l, err := pki.Listen(raw, pki.Policy{
		Port: "agent", Credentials: a.opts.Bundle.Credentials(), Roles: []pki.Role{pki.RoleHost, pki.RoleAdmin},
		Check: func(id pki.Identity) error { return pki.AccessOf(a.State()).CheckRoot(id) }, TLS: func() api.TLS { return a.State().Config.TLS },
	})
	if err != nil {
		return nil, err
	}
	mux, open := a.routes(), a.openRoutes()
	server := newServer(agentapi.WithAliases(audited(func(w http.ResponseWriter, r *http.Request) {
		id := pki.PeerOf(r.Context()).Identity
		r = r.WithContext(agentapi.WithCaller(r.Context(), id))
		routes, refusal := open, error(nil)
		if _, applies := open.Handler(r); applies == "" {
			routes, refusal = mux, cmp.Or(a.check(id), agentapi.CheckLineage(r, a.State().Cluster))
			// A caller that has been given a new certificate presents it on its next connection.
			if a.usage.Note(a.State().Retiring(), pki.PeerOf(r.Context())) {
				w.Header().Set("Connection", "close")
			}
		}
		if refusal == nil {
			refusal = agentapi.CheckLevel(r, a.State().Level)
		}
		if refusal != nil {
			w.Header().Set("Connection", "close")
			rpc.WriteError(w, refusal)
			return
		}
		routes.ServeHTTP(w, r)
	})))
	server.ConnContext = pki.WithPeer
	serving, stopCutting := context.WithCancel(context.Background())
	go func() {
		for epoch := a.store.Adopted.Epoch(); a.store.Adopted.Wait(serving, epoch, time.Hour); l.CutRevoked() {
			epoch = a.store.Adopted.Epoch()
		}
	}()
	go func() { _ = server.Serve(l) }()
	return func() {
		stopCutting()
		// The call that told a bootstrap host that it may exit still needs its reply.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _, _ = server.Shutdown(ctx), server.Close(), l.Close()
	}, nil
}

func (a *Agent) routes() *http.ServeMux {
	mux := http.NewServeMux()
	agentapi.Report.Handle(mux, a.Report)
	agentapi.Announce.Handle(mux, a.hear)
	agentapi.Status.Handle(mux, func(ctx context.Context, req state.StatusRequest) (state.StatusReply, error) {
		status, err := a.statusAsOf(ctx, req)
		return state.StatusReply{Status: status, Lineage: a.State().Cluster.Lineage}, err
	})
	agentapi.History.Handle(mux, a.history)
	agentapi.Checkup.Handle(mux, a.checkup)
	agentapi.Usage.Handle(mux, a.prefixUsage)
	agentapi.HandleClients(mux, a.clients)
	agentapi.Change.Handle(mux, a.change)
	agentapi.Uncordon.Handle(mux, a.store.GiveBackCordon)
	agentapi.Request.Handle(mux, a.loop.Serve)
	agentapi.Withdraw.Accept(mux, func(ctx context.Context, _ rpc.None) error { return a.publisher.Withdraw(ctx) })
	agentapi.Emit.Accept(mux, func(_ context.Context, history []api.Event) error {
		a.publisher.Emit(history)
		return nil
	})
	agentapi.StoreEjectFiles.Accept(mux, a.storeEjectFiles)
	a.routeSteps(mux)
	a.backups.Route(mux)
	a.restores.Route(mux)
	a.certs.Route(mux)
	return mux
}

func (a *Agent) history(ctx context.Context, _ rpc.None) ([]api.Event, error) {
	etcd, err := a.Member()
	if err != nil {
		return nil, err
	}
	return process.History.Call(ctx, etcd, rpc.None{})
}

func (a *Agent) prefixUsage(ctx context.Context, _ rpc.None) ([]state.PrefixUsage, error) {
	etcd, err := a.Member()
	if err != nil {
		return nil, err
	}
	return process.Usage.Call(ctx, etcd, rpc.None{})
}

// clients lists those that this host's member has let in, and the certificates that its bundle has issued.
func (a *Agent) clients(ctx context.Context) []state.Client {
	issued := state.ClientsOf(a.opts.Bundle.IssuedSightings())
	if etcd, err := a.Member(); err == nil {
		if current, err := process.Clients.Call(ctx, etcd, rpc.None{}); err == nil {
			return append(current, issued...)
		}
	}
	seen, _ := a.opts.Bundle.SightingsFile().ReadOrZero()
	return append(state.ClientsOf(seen), issued...)
}

func (a *Agent) change(ctx context.Context, request change.Request) (state.ChangeReply, error) {
	describeCall(ctx, describeChange(request, a.State()))
	if !a.supervisor.Leads() {
		return state.ChangeReply{}, fail.NotYet.Errorf("%s does not lead", a.Name())
	}
	if to, _ := change.Find[change.Configure](request); to.Backup.Continuous.Enabled {
		cfg, now := to.Cluster, a.State().Config.Backup
		cfg.Default()
		if !now.Continuous.Enabled || cfg.Backup.Store != now.Store {
			if err := a.archive.CheckShared(ctx, cfg.Backup.Dir()); err != nil {
				return state.ChangeReply{}, err
			}
		}
	}
	return a.loop.Change(ctx, request, agentapi.CallerOf(ctx).Role == pki.RoleAdmin)
}

func (a *Agent) storeEjectFiles(ctx context.Context, files []state.EjectFile) error {
	if agentapi.CallerOf(ctx).Role != pki.RoleAdmin {
		return fail.Denied.Errorf("an ejection takes the admin bundle; point --assets at it")
	}
	return a.opts.Bundle.WriteEjectFiles(files)
}

func (a *Agent) checkup(ctx context.Context, _ rpc.None) ([]api.Finding, error) {
	report, err := a.Report(ctx, state.ReportRequest{})
	if err != nil {
		return nil, err
	}
	b := *a.opts.Bundle
	b.State = report.EffectiveState()
	host := doctor.Host{Bundle: &b, Dir: a.store.Dir(), Kubeconfig: a.publisher.Kubeconfig(), Join: a.opts.Join, Client: a.client, Agent: &report}
	return host.Check(ctx), nil
}

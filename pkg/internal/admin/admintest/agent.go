package admintest

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"reflect"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// agent answers for one host.
type agent struct {
	c        *Cluster
	name     string
	leaf     pki.Pair
	listener pipeListener
}

func (c *Cluster) startAgent(n api.Node) *agent {
	issuer, err := c.Out.Host(n.Name).Issuer().Load()
	c.Must(err)
	a := &agent{c: c, name: n.Name, listener: pipeListener{make(chan net.Conn), make(chan struct{})}}
	a.leaf, err = issuer.Issue(pki.Host(n.Name, n.Address, pki.LeafLifetime), nil)
	c.Must(err)
	server := &http.Server{Handler: a.admit(a.routes()), ErrorLog: log.New(io.Discard, "", 0)}
	cfg := &tls.Config{ClientAuth: tls.RequireAnyClientCert, GetCertificate: a.certificate, SessionTicketsDisabled: true}
	go func() { _ = server.Serve(tls.NewListener(a.listener, cfg)) }()
	c.Cleanup(func() { _ = server.Close() })
	return a
}

func (c *Cluster) dial(ctx context.Context, network, address string) (net.Conn, error) {
	at, _ := netip.ParseAddrPort(address)
	if a := c.agents[at.Addr()]; a != nil && !a.host().Off {
		return a.listener.dial(ctx)
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
}

func (a *agent) host() (h Host) {
	a.c.Do(func(w *World) { h = *w.Host(a.name) })
	return h
}

// certificate leads to the new root too, once a rotation has recertified the host's issuer.
func (a *agent) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	cert := &tls.Certificate{PrivateKey: a.leaf.Key}
	for _, link := range a.leaf.Chain {
		cert.Certificate = append(cert.Certificate, link.Raw)
	}
	a.c.Do(func(*World) {
		if issuer, has := a.c.recertified[pki.KeyOf(a.leaf.Chain[1])]; has {
			cert.Certificate = append(cert.Certificate, issuer)
		}
	})
	return cert, nil
}

// admit refuses a host whose bundle is revoked, and breaks the connections of an agent that is off.
func (a *agent) admit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.host().Off {
			panic(http.ErrAbortHandler)
		}
		id := pki.Identity{Role: pki.RoleAdmin}
		if chain := r.TLS.PeerCertificates; pki.IsHost(chain) {
			id = pki.Identity{Role: pki.RoleHost, Host: chain[1].Subject.CommonName}
		}
		if a.c.State().Enrolment(id.Host).Gone {
			rpc.WriteError(w, fail.Denied.Errorf("%s has been removed", id.Host))
			return
		}
		next.ServeHTTP(w, r.WithContext(agentapi.WithCaller(r.Context(), id)))
	})
}

// answer serves a call that changes nothing.
func answer[Req, Reply any](a *agent, mux *http.ServeMux, m rpc.Method[Req, Reply], fn func(*World, *Host) Reply) {
	m.Handle(mux, func(context.Context, Req) (reply Reply, _ error) {
		a.c.Do(func(w *World) { reply = fn(w, w.Host(a.name)) })
		return reply, nil
	})
}

// act carries out a call that changes the host, unless that has a fault. fn returns what Did calls it, if anything.
func (a *agent) act(fn func(*World, *Host) string) (err error) {
	a.c.Do(func(w *World) {
		h := w.Host(a.name)
		if err = h.Fault; err != nil {
			return
		}
		if did := fn(w, h); did != "" {
			a.c.calls = append(a.c.calls, a.name+" "+did)
		}
	})
	return err
}

func (a *agent) routes() *http.ServeMux {
	mux := http.NewServeMux()
	answer(a, mux, agentapi.Report, func(w *World, h *Host) state.Report { return *w.report(h) })
	answer(a, mux, agentapi.Status, func(w *World, h *Host) state.StatusReply {
		reply := state.StatusReply{Status: status.Of(w.observe()), Lineage: w.State.Cluster.Lineage}
		reply.ObservedBy, reply.ObservedAt = h.Name, time.Now()
		return reply
	})
	answer(a, mux, agentapi.Locate, func(_ *World, h *Host) state.Position {
		at := h.Position
		at.Host = h.Name
		return at
	})
	answer(a, mux, agentapi.Issuer, func(*World, *Host) [][]byte { return [][]byte{a.leaf.Chain[1].Raw} })
	agentapi.Change.Handle(mux, a.change)
	agentapi.Uncordon.Handle(mux, func(_ context.Context, cordon state.Cordon) (bool, error) {
		return true, a.act(func(_ *World, h *Host) string {
			h.uncordoned = cordon
			return "gives its cordon back"
		})
	})
	agentapi.StoreEjectFiles.Accept(mux, func(_ context.Context, files []state.EjectFile) error {
		return a.act(func(*World, *Host) string {
			if len(files) == 0 {
				return "deletes its eject files"
			}
			return "stores its eject files"
		})
	})
	a.routeClients(mux)
	a.routeRestore(mux)
	return mux
}

// routeClients lacks the call for the one list on a host of the previous release.
func (a *agent) routeClients(mux *http.ServeMux) {
	clients := http.NewServeMux()
	agentapi.HandleClients(clients, func(context.Context) []state.Client { return a.host().Clients })
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if a.host().Former && r.URL.Path == string(agentapi.Clients) {
			http.NotFound(w, r)
			return
		}
		clients.ServeHTTP(w, r)
	})
}

func (a *agent) routeRestore(mux *http.ServeMux) {
	agentapi.Stage.Handle(mux, time.Minute, func(_ string, _ int64, content io.Reader) error {
		if _, err := io.Copy(io.Discard, content); err != nil {
			return err
		}
		return a.act(func(*World, *Host) string { return "stages the snapshot" })
	})
	agentapi.BeginRestore.Accept(mux, func(_ context.Context, req state.RestoreRequest) error {
		return a.act(func(w *World, _ *Host) string {
			if w.State.Cluster == req.Cluster {
				return ""
			}
			w.State, w.Leader = req.ClusterState, req.Restore.Host
			return "begins the new cluster"
		})
	})
}

func (a *agent) change(ctx context.Context, req change.Request) (reply state.ChangeReply, err error) {
	var delay time.Duration
	a.c.Do(func(w *World) {
		delay = w.Delay
		if err = w.Refusal; err == nil {
			reply, err = a.judge(w, req, agentapi.CallerOf(ctx).Role == pki.RoleAdmin)
		}
	})
	wake.Sleep(ctx, delay)
	return reply, err
}

func (a *agent) judge(w *World, req change.Request, admin bool) (state.ChangeReply, error) {
	if w.Leader != a.name {
		return state.ChangeReply{}, fail.NotYet.Errorf("%s does not lead", a.name)
	}
	o := w.observe()
	to, steps, err := change.Accept(o, req, admin)
	if err != nil {
		return state.ChangeReply{}, err
	}
	reply := state.ChangeReply{State: to, Changed: !reflect.DeepEqual(to, o.State)}
	for _, step := range steps {
		reply.Steps = append(reply.Steps, fmt.Sprint(step))
	}
	if req.DryRun || !reply.Changed {
		return reply, nil
	}
	w.State = o.NextVersion(to)
	reply.State = w.State
	a.c.calls = append(a.c.calls, req.Describe(to))
	if to.Rotation != nil {
		for _, issuer := range to.Rotation.Issuers {
			a.c.recertified[issuer.Key] = issuer.Cert
		}
	}
	return reply, nil
}

package member

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/seed"
)

// child is the member process: idle at first, then listening, then running etcd.
type child struct {
	exit context.CancelCauseFunc

	host    Host
	policy  atomic.Pointer[Policy]
	peer    *peerPort
	running atomic.Pointer[member]
}

var errDone = errors.New("done")

// Main is the member process. It returns when etcd stops or the agent is gone.
func Main() error {
	// A signal to the whole group must not end etcd before the agent has drained it.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	conn, err := net.FileConn(os.NewFile(3, "agent"))
	if err != nil {
		return fail.Invalid.Errorf("%s is run by the agent; use \"etcdpivot node\"", Command)
	}
	ctx, exit := context.WithCancelCause(context.Background())
	c := &child{exit: exit}
	server := http.Server{Handler: c.routes(), Protocols: plainHTTP2(), ReadHeaderTimeout: -1}
	conns := newConnQueue(conn.LocalAddr())
	go conns.push(&agentConn{Conn: conn, closed: sync.OnceFunc(func() { exit(errDone) })})
	go func() { exit(server.Serve(conns)) }()

	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, errDone) {
		return err
	}
	return nil
}

// agentConn ends the process with the connection, so that a member never outlives its agent.
type agentConn struct {
	net.Conn
	closed func()
}

func (c *agentConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (c *child) routes() *http.ServeMux {
	mux := http.NewServeMux()
	Listen.Accept(mux, c.listen)
	Start.Accept(mux, c.start)
	Configure.Accept(mux, c.configure)
	Verify.Accept(mux, func(_ context.Context, dir datadir.Dir) error { return aboutData(fatally(dir.Verify)) })
	Locate.Handle(mux, func(_ context.Context, dir datadir.Dir) (plan.Position, error) {
		at, err := seed.Locate(dir)
		return at, aboutData(err)
	})
	Extract.Accept(mux, func(_ context.Context, dir datadir.Dir) error {
		return fatally(func() error { return seed.Extract(dir) })
	})
	Plant.Accept(mux, func(_ context.Context, p seed.Planting) error { return fatally(func() error { return seed.Plant(p) }) })
	Save.Handle(mux, save)
	Metrics.HandleStream(mux, writeMetrics)

	Report.Handle(mux, ask(c, (*member).report))
	Await.Handle(mux, ask(c, (*member).await))
	History.Handle(mux, ask(c, (*member).history))
	Record.Accept(mux, tell(c, (*member).record))
	Hold.Accept(mux, tell(c, (*member).holdWrites))
	Drain.Accept(mux, tell(c, (*member).drain))
	Stop.Accept(mux, tell(c, (*member).stop))
	AddLearner.Accept(mux, tell(c, (*member).addLearner))
	Promote.Accept(mux, tell(c, (*member).promote))
	Remove.Accept(mux, tell(c, (*member).remove))
	Readdress.Accept(mux, tell(c, (*member).readdress))
	Transfer.Accept(mux, tell(c, (*member).transfer))
	Compact.Accept(mux, tell(c, (*member).compact))
	Disarm.Accept(mux, tell(c, (*member).disarm))
	Defragment.Accept(mux, tell(c, (*member).defragment))
	Usage.Handle(mux, ask(c, (*member).usage))
	Consumers.Handle(mux, ask(c, (*member).consumers))
	return mux
}

// ask and tell route a call to the running member.
func ask[Req, Reply any](c *child, fn func(*member, context.Context, Req) (Reply, error)) func(context.Context, Req) (Reply, error) {
	return func(ctx context.Context, req Req) (reply Reply, err error) {
		m := c.running.Load()
		if m == nil {
			return reply, fail.NotYet.Errorf("etcd has not started")
		}
		return fn(m, ctx, req)
	}
}

func tell[Req any](c *child, fn func(*member, context.Context, Req) error) func(context.Context, Req) error {
	asked := ask(c, func(m *member, ctx context.Context, req Req) (rpc.None, error) { return rpc.None{}, fn(m, ctx, req) })
	return func(ctx context.Context, req Req) error {
		_, err := asked(ctx, req)
		return err
	}
}

func (c *child) listen(_ context.Context, host Host) (err error) {
	c.host = host
	c.policy.Store(&host.Policy)
	// The client port opens only later, but a person should hear now that it is taken.
	probe, err := listenTCP(host.Address, host.Ports.Client, "client")
	if err != nil {
		return err
	}
	if err := probe.Close(); err != nil {
		return err
	}
	c.peer, err = openPeerPort(host, c.editions)
	return err
}

func (c *child) editions() pki.Editions { return c.policy.Load().Editions }

func (c *child) configure(_ context.Context, policy Policy) error {
	c.policy.Store(&policy)
	c.peer.listener.CutRevoked()
	if m := c.running.Load(); m != nil {
		m.cutRevoked()
	}
	return nil
}

func (c *child) start(ctx context.Context, launch Launch) error {
	fault.Point("member-starting")
	var etcd *embed.Etcd
	err := fatally(func() (err error) {
		etcd, err = startEtcd(ctx, c.host, launch)
		return err
	})
	if err != nil {
		return err
	}
	m := newMember(c, etcd, launch)
	c.peer.serve(etcd.Server)
	c.running.Store(m)
	go func() { c.exit(m.run()) }()
	return nil
}

func save(ctx context.Context, s Saving) (saved Saved, _ error) {
	info, err := backup.Save(ctx, s.Store, backup.FromMember(s.From.Addr(), s.From.Port(), s.Credentials), s.Options)
	if saved.Info = info; err != nil {
		saved.Failure = err.Error()
	}
	return saved, nil
}

// aboutData marks a failure that is no evidence of damage, so that Apart can tell.
func aboutData(err error) error {
	if datadir.OfTheMachine(err) {
		return fail.NotYet.Wrap(err)
	}
	return err
}

// fatally lets a panic end the process. In a handler net/http would recover it, and leave etcd half started.
func fatally(fn func() error) error {
	result := make(chan error)
	go func() { result <- fn() }()
	return <-result
}

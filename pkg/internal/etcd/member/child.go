package member

import (
	"context"
	"net/http"
	"os"
	"runtime/debug"
	"sync/atomic"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/catchup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/listen"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// child is the member process: idle at first, then listening, then running etcd.
type child struct {
	exit context.CancelCauseFunc

	host   process.Host
	policy atomic.Pointer[process.Policy]
	access access
	// roots are the fingerprints of those that etcd was started with.
	roots   []string
	peer    *peerPort
	running atomic.Pointer[member]
}

// Route serves the calls to a member. It calls exit once etcd has stopped, with nil unless that is a failure.
func Route(mux *http.ServeMux, exit context.CancelCauseFunc) {
	c := &child{exit: exit}
	process.Listen.Accept(mux, c.listen)
	process.Start.Accept(mux, c.start)
	process.Configure.Accept(mux, c.configure)

	process.Report.Handle(mux, ask(c, (*member).report))
	process.Progress.Handle(mux, ask(c, (*member).progress))
	process.Await.Handle(mux, ask(c, (*member).await))
	process.History.Handle(mux, ask(c, (*member).history))
	process.Clients.Handle(mux, ask(c, (*member).listClients))
	process.Record.Accept(mux, tell(c, (*member).record))
	process.Hold.Accept(mux, tell(c, (*member).holdWrites))
	process.Drain.Accept(mux, tell(c, (*member).drain))
	process.Stop.Accept(mux, tell(c, (*member).stop))
	process.AddLearner.Accept(mux, tell(c, (*member).addLearner))
	process.Promote.Accept(mux, tell(c, (*member).promote))
	process.Remove.Accept(mux, tell(c, (*member).remove))
	process.Readdress.Accept(mux, tell(c, (*member).readdress))
	process.Transfer.Accept(mux, tell(c, (*member).transfer))
	process.Compact.Accept(mux, tell(c, (*member).compact))
	process.Disarm.Accept(mux, tell(c, (*member).disarm))
	process.Defragment.Accept(mux, tell(c, (*member).defragment))
	process.Usage.Handle(mux, ask(c, (*member).usage))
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

func (c *child) listen(_ context.Context, host process.Host) (err error) {
	c.host = host
	c.policy.Store(&host.Policy)
	logsink.SetVerbosity(host.Policy.Verbosity)
	c.access.learn(host.Policy.Access)
	// The client port opens later, but the operator should learn now if it is in use.
	probe, err := listen.TCP(host.Address, host.Ports.Client, "client")
	if err != nil {
		return err
	}
	if err := probe.Close(); err != nil {
		return err
	}
	c.peer, err = c.openPeerPort()
	return err
}

func (c *child) configure(_ context.Context, policy process.Policy) error {
	before := c.policy.Swap(&policy)
	if m := c.running.Load(); m != nil {
		m.clients.FollowDifferences(before.Differences, policy.Differences)
		if port := m.openPort(); port != nil {
			port.FollowRetiring(before.Retiring, policy.Retiring)
		}
	}
	logsink.SetVerbosity(policy.Verbosity)
	c.access.follow(policy.Access)
	c.cutRevoked()
	return nil
}

func (c *child) start(ctx context.Context, launch process.Launch) error {
	fault.Point("member-starting")
	if os.Getenv("GOGC") == "" {
		// This lets the heap grow a quarter larger than stock etcd's, and buys about a tenth more reads.
		debug.SetGCPercent(150)
	}
	// They are read first, so that a root that changes meanwhile costs a restart too many and never one too few.
	roots, _ := c.host.Credentials.Roots()
	c.roots = pki.Fingerprints(roots)
	var etcd *embed.Etcd
	var keeper catchup.Keeper
	err := process.CrashOnPanic(func() (err error) {
		etcd, err = startEtcd(ctx, c.host, launch, keeper.Logger(c.compactionHook().Into(etcdLogger())))
		return err
	})
	if err != nil {
		return err
	}
	m := newMember(c, etcd, launch)
	c.peer.serve(etcd.Server, m.vouchedSnapshot)
	c.running.Store(m)
	running, stopped := context.WithCancel(context.Background())
	go keeper.Run(running, etcd.Server)
	go func() {
		defer stopped()
		c.exit(m.run())
	}()
	return nil
}

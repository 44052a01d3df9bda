// Package agent is the process on each host: it judges the data directory, runs and
// restarts the member, answers the other hosts, and runs the control loop while it leads.
package agent

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
	"github.com/etcdpivot/etcdpivot/pkg/internal/controller"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	// blockedPause is how often a fault that needs a person is looked at again.
	blockedPause = time.Second
	// upkeepInterval is how often the address and the certificates are.
	upkeepInterval = 5 * time.Second
)

// Options configure an agent.
type Options struct {
	Bundle *bundle.Bundle
	// DataDir and Kubeconfig override the config's, and Join adds to it.
	DataDir    string
	Kubeconfig string
	Join       []string
	// Pod is nil unless the agent runs in a static pod.
	Pod *rollout.Slot
	// Log receives the member's log.
	Log io.Writer
	// Shutdown is closed when the process has been told to end, as its clients may have been too.
	Shutdown <-chan struct{}
}

// Agent runs one host.
type Agent struct {
	opts       Options
	bundle     *bundle.Bundle
	client     *agentapi.Client
	observer   *controller.Observer
	loop       *controller.Loop
	publisher  *publisher.Publisher
	status     *statusCache
	registry   *prometheus.Registry
	backups    backups
	links      links
	nextIssuer nextIssuer
	// staging is held while a snapshot is received.
	staging sync.Mutex

	invitations chan invitation
	// changed signals a change on this host; news, one on any host; adopted, a new cluster state.
	changed, clusterChanged, adopted wake.Signal
	// restarts signals that the member is to be stopped, and started again.
	restarts wake.Signal
	// adopting orders the changes of the cluster state, whose writes are too slow to make under mu.
	adopting sync.Mutex
	disk     disk

	mu sync.Mutex
	// desired is in force, and saved is the last that is known to be on disk.
	desired, saved state.ClusterState
	record         state.Record
	// recordUnsaved means that the record has notes that are not on disk.
	recordUnsaved bool
	// unwritable says why the host's state is not on disk, if it is not.
	unwritable string
	// address is the last that the host has had. With addressGone it is on none of its interfaces.
	address     netip.Addr
	addressGone bool
	terminating bool
	phase       state.Phase
	problem     string
	// upkeep says what is wrong with the certificates, which does not stop a running member.
	upkeep []string
	// judged turns true with the first verdict on the data, before which the agent is starting.
	judged      bool
	hasData     bool
	running     *process.Process
	memberState process.State
	fence       state.Fence
	polledAt    time.Time
}

// New reads the host's records. It starts nothing.
func New(opts Options) (*Agent, error) {
	b := opts.Bundle
	record, _, err := b.RecordFile().Read()
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	a := &Agent{
		opts: opts, bundle: b, desired: b.State, saved: b.State, record: record, disk: newDisk(), phase: state.Starting,
		invitations: make(chan invitation), registry: prometheus.NewRegistry(),
	}
	// A damaged note of the last snapshot only makes the next one due.
	if a.backups.state, err = b.BackupFile().ReadOrZero(); err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	a.backups.asked = make(chan uint64, 1)
	a.client = agentapi.NewClient(b.Credentials(), b.Config().Ports.Agent, a.issuerGenerations)
	a.observer = controller.NewObserver(a, a.client, a.clusterChanged.Notify)
	a.publisher = publisher.New(opts.Kubeconfig, func() api.Cluster { return a.State().Config }, a.notify)
	a.status = newStatusCache(a.Name(), &a.clusterChanged, a.observe, a.registry)
	a.loop = controller.NewLoop(controller.Config{
		Observer: a.observer, ClusterChanged: &a.clusterChanged, Leads: a.leads, Observed: a.status.store, Stepped: a.notify, Metrics: a.registry,
	})
	a.registerMetrics()
	return a, nil
}

// AlreadyRetired reports whether this is a bootstrap host whose work was done before it started.
func (a *Agent) AlreadyRetired() bool { return a.Name() == api.BootstrapName && a.Record().Retired }

// Run returns ctx's error once the member has been stopped gracefully. On the bootstrap host it returns
// nil when the member's removal is confirmed. No fault makes it return: a restart would cure none.
func (a *Agent) Run(ctx context.Context) error {
	// These go on while the member is being stopped, since the hand-over needs them.
	services, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer a.client.Close()
	defer running.Wait()
	defer stop()
	for _, service := range []func(context.Context){a.serveHealthOnLoopback, a.announce, a.publisher.Run, a.loop.Run, a.runBackups, a.keepSaved, a.watchLinks} {
		running.Go(func() { service(services) })
	}
	for ctx.Err() == nil {
		epoch := a.adopted.Epoch()
		switch err := a.runAtAddress(ctx); {
		case errors.Is(err, errRetired):
			return nil
		case err != nil && ctx.Err() == nil:
			a.setPhase(state.Blocked, err.Error())
			a.adopted.Wait(ctx, epoch, blockedPause)
		}
	}
	return ctx.Err()
}

// runAtAddress returns nil when the host's address has changed.
func (a *Agent) runAtAddress(ctx context.Context) error {
	addr, err := a.chooseAddress()
	if err != nil {
		a.runWithoutAddress(ctx)
		return nil
	}
	if err := a.renew(addr); err != nil {
		return err
	}
	// The address is set before the first report can be asked for, and announced once it can.
	a.moveTo(addr)
	defer a.keepRenewing(ctx, addr)()
	closeAPI, err := a.serveAPI(addr)
	if err != nil {
		return err
	}
	defer closeAPI()
	a.notify()

	here, leave := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer leave()
	running.Go(func() { a.serveHealthAt(here, addr) })
	running.Go(func() {
		defer leave()
		a.keepUp(here, addr)
	})
	return (&supervisor{Agent: a, address: addr}).run(here)
}

func (a *Agent) dir() datadir.Dir {
	cfg := a.State().Config
	return datadir.Of(&cfg, a.Name(), a.opts.DataDir)
}

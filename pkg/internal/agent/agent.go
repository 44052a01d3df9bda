// Package agent is the process on each host: it runs the member, answers the other hosts, and runs the
// controller while its member leads. This package only connects the components in its subfolders.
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
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/address"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/announcer"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/backups"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/certs"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/links"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/restores"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/statuscache"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/supervisor"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/trimmer"
	"github.com/etcdpivot/etcdpivot/pkg/internal/controller"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/survey"
)

// retryPause is how often a fault that needs a person is looked at again.
const retryPause = time.Second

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

// Agent connects the components of one host. Each of them owns its state.
type Agent struct {
	opts   Options
	client *agentapi.Client
	// anyHost also reaches hosts that are revoked or unknown.
	anyHost *agentapi.Client
	// usage counts the calls that are made with replaced credentials.
	usage    pki.Usage
	registry *prometheus.Registry
	// changed signals a change on this host, and clusterChanged one on any host.
	changed, clusterChanged wake.Signal

	store      *hoststate.Store
	address    *address.Tracker
	supervisor *supervisor.Supervisor
	fence      *fence
	certs      *certs.Manager
	backups    *backups.Keeper
	archive    *backups.Archive
	drills     *backups.Drills
	restores   *restores.Handler
	trimmer    *trimmer.Trimmer
	links      *links.Monitor
	announcer  *announcer.Announcer
	claimer    *announcer.Claimer
	publisher  *publisher.Publisher
	observer   *controller.Observer
	loop       *controller.Loop
	status     *statuscache.Cache
}

// New reads the host's records. It starts nothing.
func New(opts Options) (_ *Agent, err error) {
	a, b := &Agent{opts: opts, registry: prometheus.NewRegistry()}, opts.Bundle
	adopting := func() {
		a.backups.Adopting()
		a.publisher.Wake()
	}
	if a.store, err = hoststate.Open(b, opts.DataDir, hoststate.Hooks{Adopting: adopting, Changed: a.notify}); err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	a.client = agentapi.NewClient(b.Credentials(), b.Config().Ports.Agent, a.check)
	a.anyHost = agentapi.NewClient(b.Credentials(), b.Config().Ports.Agent, pki.AnyHost)
	a.trimmer = &trimmer.Trimmer{Store: a.store, Log: opts.Log}
	backupStore := backups.NewStore(a.store, a.client, a.trimmer.CatchUp, opts.Log)
	if a.backups, err = backups.NewKeeper(backupStore, func() bool { return a.supervisor.Leads() }, a.notify); err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	if a.drills, err = backups.NewDrills(backupStore, a.notify); err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	a.address = &address.Tracker{Store: a.store}
	var tokens publisher.TokenFile
	// A token would outlast the bootstrap host.
	if b.HostName != api.BootstrapName {
		tokens = b.PublisherTokenFile()
	}
	a.publisher = publisher.New(opts.Kubeconfig, tokens, func() api.Cluster { return a.State().Config }, a.notify)
	a.certs = &certs.Manager{Store: a.store, Publisher: a.publisher.Certificate, Changed: a.notify}
	a.links = &links.Monitor{Host: a.Name(), State: a.State, Handshake: a.client.Handshake}
	a.announcer = &announcer.Announcer{Store: a.store, Address: a.address, Join: opts.Join, Send: a.announce, Changed: &a.changed}
	a.claimer = &announcer.Claimer{Store: a.store, Speaks: a.speaksForCluster, Send: a.claim}
	a.restores = &restores.Handler{
		Store: a.store, Member: a.Member, HasQuorum: a.hasQuorum, AddressUnder: a.address.Choose, AwaitTrimming: a.trimmer.CatchUp, Log: opts.Log,
	}
	a.observer = controller.NewObserver(a, a.client, a.clusterChanged.Notify)
	// A direct read is shared by many callers, so it ends with none of them. Its calls have their own time-outs.
	a.status = statuscache.New(a.Name(), &a.clusterChanged, func() view.Observation { return a.observe(context.Background()) }, a.registry)
	a.supervisor = supervisor.New(supervisor.Config{
		Store: a.store, Observe: a.observe, Started: a.restores.ClearStaged, Superseded: func() { a.publisher.Assign(nil) },
		Survey: func(ctx context.Context, f host.Facts) host.Facts { return survey.Hosts(ctx, f, a.client, opts.Join) },
		ConfirmRemoval: func(ctx context.Context, f host.Facts) error {
			return survey.ConfirmRemoval(ctx, f, a.client, opts.Join)
		},
		Resign:  func(ctx context.Context) { a.loop.Resign(ctx) },
		Changed: a.notify, ClusterChanged: &a.clusterChanged, Log: opts.Log, Shutdown: opts.Shutdown,
	})
	a.archive = &backups.Archive{Store: backupStore, Leads: a.supervisor.Leads, Changed: a.notify}
	a.fence = &fence{store: a.store, supervisor: a.supervisor}
	a.loop = controller.NewLoop(controller.Config{
		Observer: a.observer, ClusterChanged: &a.clusterChanged, Leads: a.supervisor.Leads, Observed: a.observed, Stepped: a.notify, Metrics: a.registry,
	})
	a.registerMetrics()
	return a, nil
}

// OpenBundle opens a host's bundle for its agent, and first repairs its state from the copy beside the data.
func OpenBundle(path, dataDir string) (*bundle.Bundle, error) {
	return hoststate.OpenBundle(path, dataDir)
}

func (a *Agent) notify() {
	a.changed.Notify()
	a.clusterChanged.Notify()
}

// AlreadyRetired reports whether this is a bootstrap host whose work was done before it started.
func (a *Agent) AlreadyRetired() bool {
	return a.Name() == api.BootstrapName && a.store.Record().Retired && len(a.store.Dir().CopiesOf(a.State().Cluster.ID)) == 0
}

// Run returns ctx's error once the member has been stopped gracefully. On the bootstrap host it returns
// nil when the member's removal is confirmed, and a refusal if the cluster was installed without it.
// No fault makes it return: a restart would cure none.
func (a *Agent) Run(ctx context.Context) error {
	// These go on while the member is being stopped, since the hand-over needs them.
	services, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer a.client.Close()
	defer a.anyHost.Close()
	defer running.Wait()
	defer stop()
	for _, service := range []func(context.Context){a.followLogSettings, a.serveHealthOnLoopback, a.announcer.Run, a.claimer.Run, a.publisher.Run, a.loop.Run, a.backups.Run, a.archive.Run, a.drills.Run, a.store.KeepSaved, a.links.Run} {
		running.Go(func() { service(services) })
	}
	// Nothing waits for it, because it reads the data disk, which may hang.
	go a.trimmer.Run(services)
	for ctx.Err() == nil {
		epoch := a.store.Adopted.Epoch()
		err := a.runAtAddress(ctx)
		switch _, abandoned := errors.AsType[supervisor.Abandoned](err); {
		case abandoned:
			return fail.Unsafe.Wrap(err)
		case errors.Is(err, supervisor.ErrRetired):
			return nil
		case err != nil && ctx.Err() == nil:
			a.supervisor.Block(err)
			a.store.Adopted.Wait(ctx, epoch, retryPause)
		}
	}
	return ctx.Err()
}

func (a *Agent) followLogSettings(ctx context.Context) {
	for ctx.Err() == nil {
		epoch := a.store.Adopted.Epoch()
		logsink.Configure(a.State().Config.Log)
		a.store.Adopted.Wait(ctx, epoch, time.Hour)
	}
}

// runAtAddress returns nil when the host's address has changed.
func (a *Agent) runAtAddress(ctx context.Context) error {
	// The address is set before the first report can be asked for, and announced once it can.
	addr, err := a.address.Update()
	if err != nil {
		a.runWithoutAddress(ctx, addr)
		return nil
	}
	if err := a.certs.Renew(addr); err != nil {
		return err
	}
	a.store.Note(func(r *state.Record) { r.Address, r.DataDir = addr, a.opts.DataDir })
	a.observer.NoteAnnouncement(a.Name(), state.Announcement{Address: addr})
	defer a.certs.KeepRenewing(ctx, addr)()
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
		a.address.AwaitChange(here, addr)
	})
	return a.supervisor.Run(here, addr)
}

// runWithoutAddress returns once the host has an address that fits the config. Until then its agent
// answers on every address that it does have, so that status can say why, and recover can reach it.
func (a *Agent) runWithoutAddress(ctx context.Context, last netip.Addr) {
	defer a.certs.KeepRenewing(ctx, last)()
	if closeAPI, err := a.serveAPI(netip.Addr{}); err == nil {
		defer closeAPI()
	}
	for {
		epoch := a.store.Adopted.Epoch()
		_, err := a.address.Choose(a.State().Config)
		if err == nil {
			return
		}
		a.supervisor.Block(err)
		if !a.store.Adopted.Wait(ctx, epoch, retryPause) {
			return
		}
	}
}

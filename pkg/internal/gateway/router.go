package gateway

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (

	// drainingLimit is longer than a draining member waits for calls in flight. A dead member's connections close anyway.
	drainingLimit = 6 * time.Second

	reconcileInterval = 100 * time.Millisecond
	searchInterval    = time.Second
)

// router follows the membership and chooses a member for each connection.
type router struct {
	dir    bundle.Dir
	join   []string
	port   uint16
	client *agentapi.Client
	// changed signals a new usable target or route; demand, that a connection waits for one.
	changed, demand wake.Signal

	mu     sync.Mutex
	route  state.Route
	access pki.Access
	// timing comes from the config, and applies to a member until it reports its own.
	timing timing.Profile
	// candidates are the addresses to probe when no member of the route is usable.
	candidates []netip.Addr
	targets    map[netip.Addr]*target
}

func newRouter(opts Options) (*router, error) {
	b := opts.Bundle
	route, err := readRoute(b.Dir)
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	creds := b.ClientCredentials()
	// After "kubeadm join" the agent puts the key and then the certificate back, just as this starts.
	patience, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	for _, err = creds.ClientTLS(pki.AnyHost); err != nil && wake.Sleep(patience, reconcileInterval); {
		_, err = creds.ClientTLS(pki.AnyHost)
	}
	if err != nil {
		return nil, fail.Invalid.Errorf("%w; copy the host's bundle again", err)
	}
	r := &router{dir: b.Dir, join: opts.Join, port: b.Config().Ports.Client, route: route, timing: b.State.Timing(), targets: map[netip.Addr]*target{}}
	r.client = agentapi.NewClient(creds, r.port, func(id pki.Identity) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.access.CheckRevoked(id)
	})
	return r, nil
}

func (r *router) run(ctx context.Context) {
	var running sync.WaitGroup
	defer r.client.Close()
	defer running.Wait()
	running.Go(func() {
		for r.search(ctx); wake.Sleep(ctx, searchInterval); {
			r.search(ctx)
		}
	})
	// Nothing waits for this one, since its disk may hang.
	go r.saveRoutes(ctx)
	for {
		epoch := r.changed.Epoch()
		r.reconcile(ctx, &running)
		if !r.changed.Wait(ctx, epoch, reconcileInterval) {
			return
		}
	}
}

// search gathers addresses from the bundle, which this host's agent keeps current, and from DNS.
func (r *router) search(ctx context.Context) {
	r.mu.Lock()
	lost := r.best() == nil
	r.mu.Unlock()
	if !lost {
		return
	}
	b, err := Open(string(r.dir))
	if err != nil {
		klog.ErrorS(err, "Cannot read the bundle")
		return
	}
	r.mu.Lock()
	r.access, r.timing = pki.AccessOf(b.State), b.State.Timing()
	if r.route.Cluster.Follows(b.State.Cluster) {
		r.route.Cluster = b.State.Cluster
	}
	r.mu.Unlock()

	var candidates []netip.Addr
	for _, contact := range agentapi.Contacts(b.State, r.join, "") {
		lookup, cancel := context.WithTimeout(ctx, searchInterval)
		addrs, _ := net.DefaultResolver.LookupNetIP(lookup, "ip", contact.Where)
		cancel()
		for _, addr := range addrs {
			candidates = append(candidates, addr.Unmap())
		}
	}
	r.mu.Lock()
	r.candidates = candidates
	r.mu.Unlock()
	r.changed.Notify()
}

// yieldsTo reports whether the member belongs to the cluster that displaces the route's. The lock is held.
func (r *router) yieldsTo(s state.ProbeReply) bool {
	return state.ClusterState{Cluster: s.Cluster, Provisional: s.Provisional}.Displaces(state.ClusterState{Cluster: r.route.Cluster, Provisional: r.route.Provisional})
}

// updateRoute takes the membership from a member that has just proved itself current. The lock is held.
func (r *router) updateRoute(s state.ProbeReply) {
	slices.SortFunc(s.Members, netip.Addr.Compare)
	if r.route.Cluster != s.Cluster || r.route.Provisional != s.Provisional || !slices.Equal(r.route.Members, s.Members) {
		r.route = state.Route{Cluster: s.Cluster, Members: s.Members, Provisional: s.Provisional}
		r.changed.Notify()
	}
}

// reconcile starts and stops probes as the route changes, and disconnects clients from members that fail their probes.
func (r *router) reconcile(ctx context.Context, running *sync.WaitGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wanted, alternative, best := r.route.Members, false, r.best()
	for _, t := range r.targets {
		// After all members have stalled, the first to recover is no reason to disconnect clients from the others, which soon will.
		alternative = alternative || t.usable && time.Since(t.usableSince) > retryPause
	}
	if best == nil {
		wanted = slices.Concat(wanted, r.candidates)
	}
	for _, addr := range wanted {
		if r.targets[addr] == nil {
			local, _ := hostaddr.Read()
			t := &target{address: addr, local: local.Has(addr), timing: r.timing}
			probing, stopProbing := context.WithCancel(ctx)
			t.lifetime, t.cut = context.WithCancel(ctx)
			t.stopProbing, r.targets[addr] = stopProbing, t
			running.Go(func() { r.watch(probing, t) })
		}
	}
	for addr, t := range r.targets {
		failing := !t.usable && time.Since(t.passedAt) > t.failureLimit()
		if t.used && (failing && alternative || !t.leaderlessAt.IsZero() && time.Since(t.leaderlessAt) > t.timing.Leaderless()) {
			klog.InfoS("Cutting any connections to a member", "address", addr, "reason", t.problem)
			t.cut()
			t.lifetime, t.cut = context.WithCancel(ctx)
			t.used = false
		}
		if t.shouldShedTo(best) {
			t.shedAt, t.arrivals = time.Now(), 0
			running.Go(func() { r.shed(ctx, t, best) })
		}
		if failing && !t.used && !slices.Contains(wanted, addr) {
			t.cut()
			t.stopProbing()
			delete(r.targets, addr)
		}
	}
}

// best prefers the member of the highest standing, and then the leader, which saves writes a hop. The lock is held.
func (r *router) best() (best *target) {
	for _, t := range r.targets {
		if t.usable && (best == nil || t.standing() > best.standing() || t.standing() == best.standing() && t.leads) {
			best = t
		}
	}
	return best
}

// pick waits for a usable target, and returns it with the context that ends when its connections are cut.
func (r *router) pick(ctx context.Context) (*target, context.Context, bool) {
	for ctx.Err() == nil {
		epoch := r.changed.Epoch()
		r.mu.Lock()
		if t := r.best(); t != nil {
			t.used = true
			t.arrivals++
			defer r.mu.Unlock()
			return t, t.lifetime, true
		}
		r.mu.Unlock()
		r.demand.Notify()
		r.changed.Wait(ctx, epoch, 5*urgentPause)
	}
	return nil, nil, false
}

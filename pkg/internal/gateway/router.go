package gateway

import (
	"context"
	"errors"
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
	// moves wait to be told to a member.
	moves chan state.Move

	mu     sync.Mutex
	clock  clock
	route  state.Route
	access pki.Access
	// timing comes from the config, and applies to a member until it reports its own.
	timing timing.Profile
	// candidates are the addresses to probe when no member of the route is usable.
	candidates []netip.Addr
	targets    map[netip.Addr]*target
}

// clock stands still while the gateway does not run. A gateway that was frozen knows nothing of the members in that time.
type clock struct{ read, shows time.Time }

// now must be called at least once in each reconcileInterval.
func (c *clock) now() time.Time {
	actual := time.Now()
	if c.read.IsZero() {
		c.read, c.shows = actual, actual
	}
	c.read, c.shows = actual, c.shows.Add(min(actual.Sub(c.read), 2*reconcileInterval))
	return c.shows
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
	r.moves = make(chan state.Move, 16)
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
	running.Go(func() { r.tellMoves(ctx) })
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

// reconcile starts and stops probes as the route changes, and takes clients off the members that they should leave.
func (r *router) reconcile(ctx context.Context, running *sync.WaitGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wanted, now := r.route.Members, r.clock.now()
	if r.best() == nil {
		wanted = slices.Concat(wanted, r.candidates)
	}
	for _, addr := range wanted {
		if r.targets[addr] == nil {
			local, _ := hostaddr.Read()
			t := &target{address: addr, local: local.Has(addr), timing: r.timing, session: newSession(ctx), failure: errNoAnswer}
			probing, stopProbing := context.WithCancel(ctx)
			t.stopProbing, r.targets[addr] = stopProbing, t
			running.Go(func() { r.watch(probing, t) })
		}
	}
	for addr, t := range r.targets {
		t.expire(now)
		if half := t.timing.Silent() / 2; t.open.Load() > 0 && !t.knocking && now.Sub(t.heardAt) > half {
			t.knocking = true
			running.Go(func() { r.knock(ctx, t, half) })
		}
		if why := r.whyLeave(t, now); why != "" {
			r.leave(ctx, running, t, why, now)
		}
		if !t.usable() && now.Sub(t.passedAt) > t.timing.Silent() && t.open.Load() == 0 && !slices.Contains(wanted, addr) {
			t.cut()
			t.stopProbing()
			delete(r.targets, addr)
		}
	}
}

// best prefers the member of the highest standing, and then the leader, which saves writes a hop. The lock is held.
func (r *router) best() *target { return r.bestOf((*target).usable) }

func (r *router) bestOf(eligible func(*target) bool) (best *target) {
	for _, t := range r.targets {
		if eligible(t) && (best == nil || t.standing() > best.standing() || t.standing() == best.standing() && t.leads) {
			best = t
		}
	}
	return best
}

// pick waits for a usable target, and counts the connection as open in the session that it returns. If every member is too
// busy to prove in time that it is current, one that has a leader will do, as it would for a client of stock etcd.
func (r *router) pick(ctx context.Context) (*target, *session, bool) {
	for began := time.Now(); ctx.Err() == nil; {
		epoch := r.changed.Epoch()
		r.mu.Lock()
		t := r.best()
		if t == nil && time.Since(began) >= r.timing.Silent() {
			t = r.bestOf(func(t *target) bool { return errors.Is(t.failure, errBehind) })
		}
		if t != nil {
			t.open.Add(1)
			t.arrivals++
			defer r.mu.Unlock()
			return t, t.session, true
		}
		r.mu.Unlock()
		r.demand.Notify()
		r.changed.Wait(ctx, epoch, 5*urgentPause)
	}
	return nil, nil, false
}

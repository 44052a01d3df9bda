package livedin

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Mix describes a load. The rates are per second, and a rate of zero leaves that kind out.
type Mix struct {
	Seed uint64
	// PodWrites create, update and delete Pods of the load's own, and EventWrites create Events with a lease.
	LeaseUpdates, PodWrites, EventWrites float64
	// Gets read a Node. Lists read the Pods or the Events of a namespace, in pages of 500.
	Gets, Lists float64
	// Watches follows the Leases, the Pods and the Events, and checks that each acknowledged write arrives.
	Watches bool
	// Timeout ends a request. The default is 30 s.
	Timeout time.Duration
}

// Usual is the load of a cluster of some hundred Nodes.
var Usual = Mix{LeaseUpdates: 50, PodWrites: 20, EventWrites: 10, Gets: 20, Lists: 1, Watches: true}

// Load sends requests by the clock, whether or not earlier ones have been answered, so a stall delays as many
// requests as it would in a real cluster. It repeats no request that has failed.
type Load struct {
	recorder
	shape   *Shape
	client  *clientv3.Client
	timeout time.Duration
	stop    context.CancelFunc
	sending sync.WaitGroup
	watches *watches

	// revisions holds the last known revision of each key that the load updates, as kube-apiserver's cache does.
	revisions struct {
		sync.Mutex
		of map[string]int64
	}
	eventLease struct {
		sync.Mutex
		id      clientv3.LeaseID
		granted time.Time
	}
}

// StartLoad starts a load on a cluster that holds this database. It runs until Stop or the end of ctx.
func (d *Database) StartLoad(ctx context.Context, client *clientv3.Client, mix Mix) (*Load, error) {
	l := &Load{shape: &d.Shape, client: client, timeout: cmp.Or(mix.Timeout, 30*time.Second)}
	leases, err := client.Get(ctx, NodeLeases, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	l.revisions.of = map[string]int64{}
	for _, kv := range leases.Kvs {
		l.revisions.of[string(kv.Key)] = kv.ModRevision
	}
	if mix.Watches {
		l.watches = startWatches(ctx, client, &l.recorder, leases.Header.Revision, NodeLeases, Pods, Events)
	}
	var running context.Context
	running, l.stop = context.WithCancel(ctx)
	// The load's own objects get numbers that no shape uses, and that differ by seed.
	first := 1<<32 + int(mix.Seed%(1<<20))<<24
	for i, stream := range []struct {
		kind Kind
		rate float64
		send func(ctx context.Context, n int, random *rand.Rand) error
	}{
		{LeaseUpdate, mix.LeaseUpdates, l.updateLease},
		{PodWrite, mix.PodWrites, func(ctx context.Context, n int, _ *rand.Rand) error { return l.writePod(ctx, first, n) }},
		{EventWrite, mix.EventWrites, func(ctx context.Context, n int, _ *rand.Rand) error { return l.createEvent(ctx, first+n) }},
		{Get, mix.Gets, l.getNode},
		{List, mix.Lists, l.list},
	} {
		l.sending.Go(func() {
			pace(running, stream.rate, func(n int) {
				random := rand.New(rand.NewPCG(mix.Seed+uint64(i), spread(uint64(n))))
				l.request(ctx, stream.kind, func(ctx context.Context) error { return stream.send(ctx, n, random) })
			})
		})
	}
	return l, nil
}

// pace calls tick at that rate until ctx ends.
func pace(ctx context.Context, rate float64, tick func(n int)) {
	began := time.Now()
	for n := 0; rate > 0; n++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(began.Add(time.Duration(float64(n) / rate * float64(time.Second))))):
			tick(n)
		}
	}
}

func (l *Load) request(ctx context.Context, kind Kind, send func(context.Context) error) {
	began := time.Now()
	l.sending.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, l.timeout)
		defer cancel()
		l.record(kind, began, send(ctx))
	})
}

// Stop lets the requests under way finish, and the watches catch up.
func (l *Load) Stop() Report {
	l.stop()
	l.sending.Wait()
	missed := 0
	if l.watches != nil {
		missed = l.watches.stop(l.timeout)
	}
	report := l.Report()
	report.MissedEvents = missed
	return report
}

func (l *Load) write(ctx context.Context, op clientv3.Op) error {
	key := string(op.KeyBytes())
	l.revisions.Lock()
	revision := l.revisions.of[key]
	l.revisions.Unlock()
	revision, err := guarded(ctx, l.client, op, revision)
	if err != nil {
		return err
	}
	if l.watches != nil && revision != 0 {
		l.watches.expect(revision)
	}
	l.revisions.Lock()
	defer l.revisions.Unlock()
	l.revisions.of[key] = revision
	if op.IsDelete() {
		delete(l.revisions.of, key)
	}
	return nil
}

func (l *Load) updateLease(ctx context.Context, n int, _ *rand.Rand) error {
	lease := l.shape.object(nodeLeases, n%l.shape.Nodes)
	lease.version = n
	return l.write(ctx, clientv3.OpPut(lease.key(), string(lease.value())))
}

// writePod takes Pods through their lives in batches: it creates each, updates each twice, and deletes each.
func (l *Load) writePod(ctx context.Context, first, n int) error {
	const batch, stages = 50, 4
	pod := l.shape.object(pods, first+n/(batch*stages)*batch+n%batch)
	pod.version = n / batch % stages
	if pod.version == stages-1 {
		return l.write(ctx, clientv3.OpDelete(pod.key()))
	}
	return l.write(ctx, clientv3.OpPut(pod.key(), string(pod.value())))
}

func (l *Load) createEvent(ctx context.Context, number int) error {
	lease, err := l.leaseForEvent(ctx)
	if err != nil {
		return err
	}
	event := l.shape.object(events, number)
	return l.write(ctx, clientv3.OpPut(event.key(), string(event.value()), clientv3.WithLease(lease)))
}

// leaseForEvent reuses a lease for a minute, as kube-apiserver does.
func (l *Load) leaseForEvent(ctx context.Context) (clientv3.LeaseID, error) {
	l.eventLease.Lock()
	defer l.eventLease.Unlock()
	if time.Since(l.eventLease.granted) > time.Minute {
		lease, err := l.client.Grant(ctx, eventTTLSeconds)
		if err != nil {
			return 0, err
		}
		l.eventLease.id, l.eventLease.granted = lease.ID, time.Now()
	}
	return l.eventLease.id, nil
}

func (l *Load) getNode(ctx context.Context, _ int, random *rand.Rand) error {
	reply, err := l.client.Get(ctx, Nodes+nodeName(random.IntN(l.shape.Nodes)))
	if err == nil && len(reply.Kvs) == 0 {
		return errors.New("a Node of the database is missing")
	}
	return err
}

func (l *Load) list(ctx context.Context, n int, random *rand.Rand) error {
	prefix := []string{Pods, Events}[n%2] + l.shape.skewedNamespace(random) + "/"
	_, err := ListPages(ctx, l.client, prefix, 500)
	return err
}

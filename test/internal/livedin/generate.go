package livedin

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// These are kube-apiserver's defaults.
const eventTTLSeconds, eventsPerLease = 3660, 1000

// Contents says what a generated database holds.
type Contents struct {
	// Revision is the newest, and CompactedAt the oldest that can be read.
	Revision, CompactedAt int64
	// Keys is the number of live keys, and Live the size of those keys and their values.
	Keys int
	Live api.Size
	// Size is the file's, and InUse that without its free pages.
	Size, InUse api.Size
	// Marks[n] is the key from which on the live data has n+1 MiB.
	Marks []string
}

// population is the objects of one resource.
type population struct {
	*resource
	want int
	// updates and replacements are its shares of all changes.
	updates, replacements int
	live                  []object
	created               int
}

// generator plays a cluster's life into etcd's own store, without raft.
type generator struct {
	shape       Shape
	random      *rand.Rand
	backend     backend.Backend
	store       mvcc.KV
	populations []*population
	sizes       map[string]api.Size
	eventWrites int64
}

func generate(shape Shape, path string) (Contents, error) {
	if shape.Namespaces < 1 || shape.Nodes < 1 {
		return Contents{}, errors.New("a shape needs at least one namespace and one Node")
	}
	cfg := backend.DefaultBackendConfig(zap.NewNop())
	cfg.Path, cfg.UnsafeNoFsync = path, true
	// Commits by the clock would make the share of free pages depend on the speed of the machine.
	cfg.BatchInterval, cfg.BatchLimit, cfg.BackendFreelistType = time.Hour, 500, bolt.FreelistArrayType
	g := &generator{
		shape: shape, random: rand.New(rand.NewPCG(shape.Seed, 0)), backend: backend.New(cfg), sizes: map[string]api.Size{},
	}
	g.store = mvcc.NewStore(zap.NewNop(), g.backend, &lease.FakeLessor{}, mvcc.StoreConfig{CompactionSleepInterval: 1})
	g.populations = []*population{
		{resource: namespaces, want: shape.Namespaces},
		{resource: definitions, want: 1},
		{resource: replicaSets, want: shape.replicaSets()},
		{resource: nodes, want: shape.Nodes, updates: 2 * shape.Nodes},
		{resource: nodeLeases, want: shape.Nodes, updates: 60 * shape.Nodes},
		{resource: pods, want: shape.Pods, updates: shape.Pods, replacements: shape.Pods / 4},
		{resource: events, want: shape.Events, updates: shape.Events / 20, replacements: shape.Events / 10},
		{resource: secrets, want: shape.Secrets, updates: shape.Secrets / 10, replacements: shape.Secrets / 20},
		{resource: widgets, want: shape.Widgets, updates: shape.Widgets / 2, replacements: shape.Widgets / 20},
		{resource: configMaps, want: shape.ConfigMaps, updates: shape.ConfigMaps / 2, replacements: shape.ConfigMaps / 10},
	}
	contents, err := g.live()
	if err = errors.Join(err, g.store.Close(), g.backend.Close()); err != nil {
		return Contents{}, err
	}
	// bbolt grows the file ahead of its needs.
	return contents, os.Truncate(path, int64(contents.Size))
}

// live creates the objects among the changes that will be compacted, so that live data and free pages are mixed.
func (g *generator) live() (c Contents, _ error) {
	missing := func(p *population) int { return p.want - len(p.live) }
	for changes := g.shape.Compacted; changes+g.sum(missing) > 0; {
		if g.random.IntN(changes+g.sum(missing)) < changes {
			g.change()
			changes--
			continue
		}
		p := g.pick(missing)
		p.live = append(p.live, g.create(p))
	}
	c.CompactedAt = g.store.Rev()
	g.put("compact_rev_key", []byte(strconv.FormatInt(c.CompactedAt, 10)), lease.NoLease)
	for range g.shape.History {
		g.change()
	}
	done, err := g.store.Compact(traceutil.TODO(), c.CompactedAt)
	if err != nil {
		return c, err
	}
	<-done
	g.backend.ForceCommit()
	c.Revision, c.Keys = g.store.Rev(), len(g.sizes)
	c.Size, c.InUse = api.Size(g.backend.Size()), api.Size(g.backend.SizeInUse())
	for _, key := range slices.SortedFunc(maps.Keys(g.sizes), func(a, b string) int { return cmp.Compare(b, a) }) {
		for c.Live += g.sizes[key]; len(c.Marks) < int(c.Live/api.MiB); {
			c.Marks = append(c.Marks, key)
		}
	}
	return c, nil
}

func (g *generator) sum(weight func(*population) int) (total int) {
	for _, p := range g.populations {
		total += weight(p)
	}
	return total
}

// pick chooses a population by its weight. It returns nil if none has any.
func (g *generator) pick(weight func(*population) int) *population {
	left := g.random.IntN(max(g.sum(weight), 1))
	for _, p := range g.populations {
		if left -= weight(p); left < 0 {
			return p
		}
	}
	return nil
}

func (g *generator) create(p *population) object {
	o := g.shape.object(p.resource, p.created)
	p.created++
	g.write(o)
	return o
}

func (g *generator) change() {
	p := g.pick(func(p *population) int { return min(len(p.live), 1) * (p.updates + p.replacements) })
	if p == nil {
		return
	}
	o := &p.live[g.random.IntN(len(p.live))]
	if g.random.IntN(p.updates+p.replacements) < p.updates {
		o.version++
		g.write(*o)
		return
	}
	g.store.DeleteRange([]byte(o.key()), nil)
	delete(g.sizes, o.key())
	*o = g.create(p)
}

func (g *generator) write(o object) {
	id := lease.NoLease
	if o.resource == events {
		id = g.eventLease()
	}
	g.put(o.key(), o.value(), id)
}

func (g *generator) put(key string, value []byte, id lease.LeaseID) {
	g.store.Put([]byte(key), value, id)
	g.sizes[key] = api.Size(len(key) + len(value))
}

func (g *generator) eventLease() lease.LeaseID {
	id := 1 + g.eventWrites/eventsPerLease
	if g.eventWrites%eventsPerLease == 0 {
		tx := g.backend.BatchTx()
		tx.LockOutsideApply()
		schema.UnsafeCreateLeaseBucket(tx)
		schema.MustUnsafePutLease(tx, &leasepb.Lease{ID: id, TTL: eventTTLSeconds})
		tx.Unlock()
	}
	g.eventWrites++
	return lease.LeaseID(id)
}

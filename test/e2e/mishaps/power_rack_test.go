package mishaps

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// The ways in which a cluster can fail to survive a power cut.
var (
	errHostExited   = errors.New("a host does not start again")
	errIdentityLost = errors.New("the cluster's identity has changed")
	errWritesLost   = errors.New("acknowledged writes are lost")
	errChangeLost   = errors.New("an acknowledged change is lost")
)

// rack is a cluster whose data directories, bundles and backup store share one power supply.
type rack struct {
	*e2e.Cluster
	disk   *disk.Disk
	client *clientv3.Client
	hosts  []*sandbox.Host
	// program and env are what the hosts are started with.
	program string
	env     []string

	// identity is the member list that must outlast the next power cut.
	identity    *clientv3.MemberListResponse
	stopWriting func()
	nextKey     atomic.Int64
	mu          sync.Mutex
	// acknowledged holds the key of every write that has succeeded.
	acknowledged []string
}

// newRack starts only the gateway.
func newRack(t *testing.T, nodes int, configure ...func(*api.Cluster)) *rack {
	t.Helper()
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: nodes, HoldAt: api.StageStartBootstrap, Configure: e2e.With(append(configure, e2e.WithoutSchedule)...)})
	r := &rack{Cluster: c, client: c.EtcdOf(), program: e2e.Binary, stopWriting: func() {}}
	// The data directories do not exist yet, so that their own creation has to be synced too.
	dirs := []string{c.Path("data"), c.Config().Backup.Store}
	for _, h := range c.Config().Hosts() {
		r.hosts, dirs = append(r.hosts, c.Host(h.Name)), append(dirs, c.Host(h.Name).Assets())
	}
	var err error
	r.disk, err = disk.Mount(c.Sandbox, dirs...)
	c.Must(errors.Join(err, c.Client().Start()))
	t.Cleanup(func() { r.stopWriting() })
	return r
}

func (r *rack) powerOn(hosts ...*sandbox.Host) {
	r.T.Helper()
	for _, h := range hosts {
		cmd := h.Command()
		cmd.Args[0], cmd.Env = r.program, r.env
		_, err := h.Spawn(cmd)
		r.Must(err)
	}
}

func (r *rack) install() {
	r.T.Helper()
	r.powerOn(r.hosts...)
	r.Healthy()
	r.noteIdentity()
}

func (r *rack) noteIdentity() {
	r.T.Helper()
	r.Eventually(func() (err error) {
		r.identity, err = r.client.MemberList(r.Ctx)
		return err
	})
}

// startWriting returns once the load has had writes acknowledged. The load ends with the next power cut.
func (r *rack) startWriting() {
	r.T.Helper()
	ctx, stop := context.WithCancel(r.Ctx)
	var writers sync.WaitGroup
	r.stopWriting = func() {
		stop()
		writers.Wait()
	}
	for range 4 {
		writers.Go(func() {
			for pace := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-pace {
				key := fmt.Sprint("/power/", r.nextKey.Add(1))
				if _, err := r.client.Put(ctx, key, "written"); err == nil {
					r.mu.Lock()
					r.acknowledged = append(r.acknowledged, key)
					r.mu.Unlock()
				}
			}
		})
	}
	r.awaitWrites(50)
}

func (r *rack) written() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.acknowledged)
}

func (r *rack) awaitWrites(more int) {
	r.T.Helper()
	want := r.written() + more
	r.Eventually(func() error {
		if got := r.written(); got < want {
			return fmt.Errorf("only %d of %d writes have been acknowledged", got, want)
		}
		return nil
	})
}

// cutPower stops every host that runs at the same moment, and returns them.
func (r *rack) cutPower() []*sandbox.Host {
	r.T.Helper()
	running := slices.DeleteFunc(slices.Clone(r.hosts), func(h *sandbox.Host) bool { return !r.Running(h.Name) })
	r.Must(r.disk.PowerCut(running...))
	r.stopWriting()
	return running
}

// survives cuts the power, and returns what the cluster has lost once it is healthy again.
func (r *rack) survives() error {
	r.T.Helper()
	r.powerOn(r.cutPower()...)
	return r.recovers()
}

func (r *rack) recovers() error {
	r.T.Helper()
	ctx, cancel := context.WithCancelCause(r.Ctx)
	defer cancel(nil)
	for _, h := range r.Nodes() {
		p, err := h.Process()
		r.Must(err)
		go func() {
			if code, err := p.Wait(ctx); err == nil {
				cancel(fmt.Errorf("%w: %s exited with %d", errHostExited, h.Name, code))
			}
		}()
	}
	since := time.Now()
	status, err := r.WaitFor(ctx, func(s api.Status) bool {
		return s.ObservedAt.After(since) && s.Unhealthy() == "" && s.WaitingFor == "" && s.Is(api.ConditionNodesServing)
	})
	if err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	r.T.Logf("checking %d acknowledged writes", r.written())
	err = r.keptIdentity(status)
	for _, h := range r.Nodes() {
		err = errors.Join(err, r.keptWrites(h))
	}
	return err
}

// keptIdentity also catches a voter that lost its data, and got it back from the others as a new member.
func (r *rack) keptIdentity(s api.Status) (err error) {
	if was := api.ID(r.identity.Header.ClusterId); s.ClusterID != was {
		return fmt.Errorf("%w: its ID is %s, and was %s", errIdentityLost, s.ClusterID, was)
	}
	for _, was := range r.identity.Members {
		if now := e2e.Member(s, was.Name).ID; !was.IsLearner && was.Name != "" && was.Name != api.BootstrapName && now != api.ID(was.ID) {
			err = errors.Join(err, fmt.Errorf("%w: %s is member %s, and was %s", errIdentityLost, was.Name, now, api.ID(was.ID)))
		}
	}
	return err
}

func (r *rack) keptWrites(h *sandbox.Host) error {
	r.T.Helper()
	resp, err := r.EtcdOf(h).Get(r.Ctx, "/power/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	r.Must(err)
	stored := map[string]bool{}
	for _, kv := range resp.Kvs {
		stored[string(kv.Key)] = true
	}
	if lost := slices.DeleteFunc(slices.Clone(r.acknowledged), func(key string) bool { return stored[key] }); len(lost) > 0 {
		return fmt.Errorf("%w: %s lacks %d of %d", errWritesLost, h.Name, len(lost), len(r.acknowledged))
	}
	return nil
}

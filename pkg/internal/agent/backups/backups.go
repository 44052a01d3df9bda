// Package backups is the host's part in backups: the snapshots and drills that the leader asks for, the continuous archive,
// and the watch over the store that every claim rests on.
package backups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	// backOff is how long a host is passed over after a failure.
	backOff = time.Minute
	// backupLimit ends a snapshot that crawls, since it keeps its member from routine maintenance.
	backupLimit = time.Hour
	// overdueAfter is how long after its time a snapshot may still be on its way.
	overdueAfter = 10 * time.Minute
	// misdatedAfter is far more than a time service ever steps a clock back.
	misdatedAfter = time.Minute
)

// Keeper takes the host's snapshots, one at a time, and keeps watch over its store.
type Keeper struct {
	*Store
	leads   func() bool
	changed func()
	asked   chan state.BackUpRequest
	// stirred has the store and the other nodes looked at again now, and looked signals that the store has been.
	stirred, looked wake.Signal

	mu sync.Mutex
	// last is what the host remembers across a restart, and the state of its attempt to take a snapshot.
	last              state.BackupState
	askedAt, failedAt time.Time
	view              view
	peers             map[string]peer
	chores            chores
}

// NewKeeper reads the note of the last snapshot. A damaged note loses nothing that the store does not show.
func NewKeeper(store *Store, leads func() bool, changed func()) (*Keeper, error) {
	last, err := store.Host.Bundle.BackupFile().ReadOrZero()
	return &Keeper{Store: store, leads: leads, changed: changed, asked: make(chan state.BackUpRequest, 1), last: last, peers: map[string]peer{}}, err
}

// Route adds the calls about the store to the agent's API.
func (k *Keeper) Route(mux *http.ServeMux) {
	agentapi.ListStore.Handle(mux, k.listForOther)
	agentapi.ReadStore.HandleStream(mux, k.read)
	agentapi.SeesProbe.Handle(mux, k.seesProbe)
}

// Adopting lets a new config be tried at once.
func (k *Keeper) Adopting() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failedAt, k.chores.resting = time.Time{}, nil
}

// Request begins a snapshot unless one is being taken.
func (k *Keeper) Request(r state.BackUpRequest) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.last.Running {
		k.last.Running, k.askedAt = true, time.Now()
		k.asked <- r
	}
}

// Run returns when ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer k.helper.close()
	defer running.Wait()
	running.Go(func() { k.watch(ctx) })
	for ; ; k.changed() {
		select {
		case <-ctx.Done():
			return
		case r := <-k.asked:
			err := k.save(ctx, r)
			k.mu.Lock()
			if k.last.Running, k.last.Failure = false, ""; err != nil {
				klog.ErrorS(err, "A snapshot has failed")
				k.last.Failure, k.failedAt = err.Error(), time.Now()
			}
			k.mu.Unlock()
		}
	}
}

// save succeeds once the store is seen to hold the snapshot.
func (k *Keeper) save(ctx context.Context, asked state.BackUpRequest) error {
	k.awaitTrimming(ctx)
	r, began := k.datedRequest(), time.Now()
	if r.Options.Reason = catalog.Schedule; asked.Unscheduled {
		r.Options.Reason = catalog.Event
	}
	reply, err := isolated(ctx, k.Store, backupLimit, process.Save, r)
	if reply.Failure != "" {
		err = errors.New(reply.Failure)
	}
	saved := reply.Saved
	if saved.Location == "" {
		k.remember(func(last *state.BackupState) { last.Shed = cmp.Or(saved.Shed, last.Shed) })
		return err
	}
	klog.InfoS("Saved a snapshot", "location", saved.Location, "size", api.Size(saved.Size), "reason", saved.Reason)
	k.remember(func(last *state.BackupState) {
		k.view.saved = time.Now()
		last.Taken, last.Took, last.Location, last.Noted = saved.Taken, time.Since(began), saved.Location, true
		last.Served, last.Shed, last.Unpruned = cmp.Or(asked.Value, last.Served), cmp.Or(saved.Shed, last.Shed), ""
		if err != nil {
			klog.ErrorS(err, "Cannot prune the snapshots")
			last.Unpruned = err.Error()
		}
	})
	if v := k.lookAgain(ctx); v.shelf == shelfOf(k.Host.State()) && v.shelf.Origin == r.Options.Origin && !v.holds(saved.Name) {
		return fmt.Errorf("%s was saved, but the store does not show it; %s", saved.Location, cmp.Or(v.problem, "check what else deletes there"))
	}
	return nil
}

// remember changes what outlasts a restart. A failure to write that is no failure of a snapshot.
func (k *Keeper) remember(change func(last *state.BackupState)) {
	k.mu.Lock()
	change(&k.last)
	note := k.last
	k.mu.Unlock()
	note.Running, note.Failure = false, ""
	if err := k.Host.TryWrite(func() error { return k.Host.Bundle.BackupFile().Write(note) }); err != nil {
		klog.ErrorS(err, "Cannot note the snapshot")
	}
}

package backups

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// The store is listed every lookInterval, and sooner after a failure. A listing is evidence for evidenceLife.
	lookInterval, lookRetry, evidenceLife = 15 * time.Second, time.Second, 45 * time.Second
	// watchLimit bounds one listing, and peerLimit one answer of another node.
	watchLimit, peerLimit = 10 * time.Second, 1500 * time.Millisecond
)

// view is the last look at the host's own store.
type view struct {
	// shelf is what was looked at. It is zero before the first look.
	shelf backup.Shelf
	// began is when the last attempt did, and problem why that failed. The rest is of the last look that succeeded, at seen.
	began, seen time.Time
	problem     string
	process.Looked
	catalog catalog.Catalog
	// saved is when the host last saved a snapshot. A look that began before then cannot show that it is gone.
	saved time.Time
}

func (v view) holds(name string) bool {
	return slices.ContainsFunc(v.catalog.Snapshots, func(s catalog.Snapshot) bool { return s.Name == name })
}

// peer is another node, as it last answered.
type peer struct {
	address netip.Addr
	heard   time.Time
	backup  state.BackupState
	leader  bool
	// files is what its directory store holds, if it has listed that.
	files  []state.StoredFile
	listed bool
}

func (k *Keeper) watched() bool {
	d := k.Host.State()
	return d.Installed && d.Config.Backup.On() && k.Host.Name() != api.BootstrapName && !k.Host.Record().Retired
}

// watch looks at the store and at the other nodes, and starts the chores that follow from that.
func (k *Keeper) watch(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for retry := lookRetry; ctx.Err() == nil; {
		stirred, adopted := k.stirred.Epoch(), k.Host.Adopted.Epoch()
		pause := time.Hour
		if k.watched() {
			v, changed := k.look(ctx)
			k.askPeers(ctx, changed)
			if chore := k.nextChore(); chore != nil {
				running.Go(func() { k.runChore(ctx, chore) })
			}
			k.changed()
			if v.problem != "" || !v.Compared {
				pause, retry = retry, min(2*retry, lookInterval)
			} else {
				pause, retry = lookInterval, lookRetry
			}
		}
		waiting, stop := k.stirred.Until(ctx, stirred)
		k.Host.Adopted.Wait(waiting, adopted, pause)
		stop()
	}
}

// datedRequest is request with what the host has learnt from the other nodes.
func (k *Keeper) datedRequest() process.BackupRequest {
	r := k.request()
	r.Options.ClockOffset = k.clock.offset()
	k.mu.Lock()
	defer k.mu.Unlock()
	r.Options.Elsewhere = k.listings(evidenceLife)
	return r
}

// listings returns those of the nodes that have answered within that time. It needs the lock.
func (k *Keeper) listings(within time.Duration) (listings []catalog.Listing) {
	for host, p := range k.peers {
		if p.listed && time.Since(p.heard) < within {
			listings = append(listings, catalog.Listing{Host: host, Files: p.files})
		}
	}
	slices.SortFunc(listings, func(a, b catalog.Listing) int { return cmp.Compare(a.Host, b.Host) })
	return listings
}

// look reports whether the store's content has changed.
func (k *Keeper) look(ctx context.Context) (_ view, changed bool) {
	r, began := k.request(), time.Now()
	ctx, cancel := context.WithTimeout(ctx, watchLimit)
	defer cancel()
	var looked process.Looked
	err := k.with(ctx, func(conn rpc.Conn) (err error) {
		looked, err = process.Look.Call(ctx, conn, r)
		return err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("listing it made no progress for " + watchLimit.String())
	}
	shelf, now := r.Options.Shelf, fault.Now().Add(k.clock.offset())
	k.mu.Lock()
	defer k.looked.Notify()
	defer k.mu.Unlock()
	v := k.view
	if v.shelf != shelf {
		v = view{shelf: shelf}
	}
	if v.began, v.problem = began, ""; err != nil {
		v.problem = err.Error()
	} else {
		changed = v.seen.IsZero() || !slices.EqualFunc(v.Files, looked.Files, func(a, b state.StoredFile) bool { return a.Name == b.Name && a.Size == b.Size })
		looked.Fork = cmp.Or(v.Fork, looked.Fork)
		v.Looked, v.seen = looked, began
		v.catalog = catalog.Read(shelf.Origin, now, catalog.Listing{Files: looked.Files, Locate: shelf.Locate})
	}
	k.view = v
	return v, changed
}

// lookAgain returns a view that was begun after the call.
func (k *Keeper) lookAgain(ctx context.Context) view {
	since := time.Now()
	k.stirred.Notify()
	for {
		epoch := k.looked.Epoch()
		k.mu.Lock()
		v := k.view
		k.mu.Unlock()
		if v.began.After(since) {
			return v
		}
		if !k.watched() || !k.looked.Wait(ctx, epoch, time.Second) {
			return view{}
		}
	}
}

// askPeers reads the other nodes' clocks and stores. Changed tells them that there may be something to copy.
func (k *Keeper) askPeers(ctx context.Context, changed bool) {
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	d, readings, heard := k.Host.State(), map[string]reading{}, map[string]peer{}
	contacts := slices.DeleteFunc(agentapi.Contacts(d, nil, k.Host.Name()), func(c agentapi.Contact) bool { return c.Host == "" })
	var asking sync.WaitGroup
	var mu sync.Mutex
	for _, contact := range contacts {
		asking.Go(func() {
			conn := k.Client.Via(contact)
			r, err := agentapi.Report.Call(ctx, conn, state.ReportRequest{})
			if err != nil {
				return
			}
			p := peer{address: r.Address, heard: time.Now(), backup: r.Backup, leader: r.Member != nil && r.Member.Leader == r.Member.ID}
			p.files, err = agentapi.ListStore.Call(ctx, conn, state.StoreRequest{Cached: true, Changed: changed})
			p.listed = err == nil && d.Config.Backup.Dir() != "" && r.State.Config.Backup.Store == d.Config.Backup.Store
			mu.Lock()
			defer mu.Unlock()
			heard[contact.Host], readings[contact.Host] = p, reading{r.Clock, p.heard}
		})
	}
	asking.Wait()
	k.clock.note(readings, d.Wants)
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.Copy(k.peers, heard)
	maps.DeleteFunc(k.peers, func(host string, _ peer) bool { return !slices.Contains(d.ExpectedHosts(), host) })
}

// listForOther answers another node from the last look, and a command from a new listing.
func (k *Keeper) listForOther(ctx context.Context, r state.StoreRequest) ([]state.StoredFile, error) {
	if !r.Cached {
		return k.list(ctx)
	}
	if r.Changed {
		k.stirred.Notify()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.view.seen) > evidenceLife {
		return nil, fail.NotYet.Errorf("%s has not listed its store lately", k.Host.Name())
	}
	return k.view.Files, nil
}

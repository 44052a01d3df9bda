package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// A node's backups leave one part in freeShare of its disk free. The kubelet begins to evict pods at 15%.
	freeShare = 5
	// Where other files have taken that room, the backups may have one part in crampedShare. The kubelet lets images fill
	// 85% of a disk before it deletes any, and such a node still needs backups.
	crampedShare = 50
	freeingTime  = 10 * time.Second
)

// budget decides whether a directory store has room for one more object, and makes room if that is enough.
type budget struct {
	reserve store.Reserve
	// disk is the size of the file system, if a share of it is to stay free. Headroom is left beside both.
	disk, headroom api.Size
	free           func() (api.Size, error)
	// own returns the backups that count against the budget. The policy says which of them may go.
	own    func() (catalog.Catalog, error)
	policy catalog.Policy
	remove func(doomed catalog.Catalog) error

	written api.Size
	// shed is set once backups have gone before their time.
	shed *state.Shed
	// cramped means that the object has been given room out of the share that was to stay free.
	cramped bool
}

// budgetFor returns one that admits everything if the store is not a directory.
func (o Options) budgetFor(s store.Store, own func() (catalog.Catalog, error), remove func(catalog.Catalog) error) *budget {
	b := &budget{own: own, policy: o.Policy, remove: remove}
	if dir, local := s.(store.Directory); local {
		at := datadir.NearestExisting(dir.Path)
		b.reserve, b.free = store.ReserveAt(at, o.Neighbours, o.Quota), func() (api.Size, error) { return datadir.Free(at) }
		if o.OnNode {
			b.disk = store.NodeDiskSize(at)
		}
	}
	return b
}

// floor is what must stay free, and why.
func (b *budget) floor() (api.Size, string) {
	if share := b.disk / freeShare; share > b.reserve.Size && !b.cramped {
		return share, fmt.Sprintf("a fifth of it (%s) stays free, so that the kubelet evicts no pod", share)
	}
	return b.reserve.Size, b.reserve.String()
}

// admit makes sure of room for the next write. Rest estimates all that is still to be written, that write included.
func (b *budget) admit(next, rest api.Size) error {
	floor, why := b.floor()
	if floor == 0 {
		return nil
	}
	free, err := b.free()
	if err == nil && free < floor+b.headroom+next {
		err = b.makeRoom(free, rest+b.headroom, floor, why)
	}
	b.written += next
	return err
}

// makeRoom deletes nothing unless that frees enough.
func (b *budget) makeRoom(free, rest, floor api.Size, why string) error {
	own, err := b.own()
	if err != nil {
		return err
	}
	var doomed catalog.Catalog
	var early api.Size
	var enough bool
	forFloor, intoReserve := floor+rest-free, b.reserve.Size+rest-free
	forShare := max(own.Size()+b.written+rest-b.headroom-b.disk/crampedShare, intoReserve)
	// Other files that grow slowly would otherwise take the whole history, a little at each write, and gain nothing by it.
	if takenByOthers := floor > b.reserve.Size && free+b.written < floor+b.headroom; !takenByOthers || forFloor <= forShare {
		doomed, early, enough = own.Shed(b.policy, forFloor)
	}
	if !enough && floor > b.reserve.Size {
		if b.cramped = true; intoReserve > 0 && b.reserve.Size > 0 {
			why = b.reserve.String()
		}
		doomed, early, enough = own.Shed(b.policy, forShare)
	}
	if !enough {
		return b.reserve.Refusal(free, why, "make room, or put the store on another disk")
	}
	if early > 0 {
		b.shed = &state.Shed{At: fault.Now().UTC(), Size: early, Why: why}
	}
	if err := b.remove(doomed); err != nil {
		return err
	}
	if doomed.Size() == 0 {
		return nil
	}
	return b.awaitFree(free + doomed.Size()/2)
}

// awaitFree waits because some file systems give the room back late, which must not cost more files.
// Running out of patience is no failure.
func (b *budget) awaitFree(wanted api.Size) error {
	patience, cancel := context.WithTimeout(context.Background(), freeingTime)
	defer cancel()
	err := wake.Until(patience, freeingTime/100, func() error {
		free, err := b.free()
		if err == nil && free < wanted {
			return errors.New("the room has not come back")
		}
		return wake.Final(err)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

// guard returns a writer that admits each write. Progress says how much of the source has been read, and of how much.
func (b *budget) guard(w io.Writer, progress func() (done, total int64)) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		next := api.Size(len(p))
		rest := next
		// What is left of the source is taken to compress as well as what has been written.
		if done, total := progress(); done > 0 {
			rest += api.Size(float64(max(total-done, 0)) * min(float64(b.written+next)/float64(done), 1))
		}
		if err := b.admit(next, rest); err != nil {
			return 0, err
		}
		return w.Write(p)
	})
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// MakeRoom prunes own, if it must, so that the store has room for an object of that size and for the headroom.
// It returns the backups that it has begun to remove, even beside an error, and whether any went before their time.
func (o Options) MakeRoom(
	ctx context.Context, s store.Store, own catalog.Catalog, size, headroom api.Size,
) (removed catalog.Catalog, shed *state.Shed, err error) {
	room := o.budgetFor(s, func() (catalog.Catalog, error) { return own, nil }, func(doomed catalog.Catalog) error {
		removed = doomed
		return (&writer{store: s}).remove(ctx, doomed)
	})
	room.headroom = headroom
	err = room.admit(size, size)
	return removed, room.shed, err
}

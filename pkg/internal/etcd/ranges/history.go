package ranges

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

// A batch of history ends with the revision in which it reaches either size.
const batchBytes, batchRecords = 1 << 20, 8192

// Batch is the next events of a watch.
type Batch struct {
	Events []*mvccpb.Event
	// Next is the first revision that it does not cover.
	Next int64
	// Compacted is the revision of a compaction that has removed the events, if one has.
	Compacted int64
}

// History returns the first events that the watch would get of the revisions from one up to another.
func (r *Reader) History(ctx context.Context, meter Meter, watch *pb.WatchCreateRequest, from, to int64) (Batch, error) {
	batch := Batch{Next: to + 1}
	first, end, filters := watch.Key, scan.StoreEnd(watch.RangeEnd), v3rpc.FiltersFromRequest(watch)
	if len(first) == 0 {
		first = []byte{0}
	}
	err := scan.Read(r.store, func(view scan.View) error {
		if from < view.Compacted {
			batch.Compacted = view.Compacted
			return nil
		}
		size, visited, current := 0, 0, from
		for record := range view.Records(from-1, to) {
			revision := record.Revision().Main
			if revision != current && (size >= batchBytes || visited >= batchRecords) {
				batch.Next = revision
				break
			}
			if current, visited = revision, visited+1; visited%countedPerKey == 0 {
				if err := meter.Spend(1, 0); err != nil {
					return err
				}
			}
			if !contains(first, end, record.Key()) {
				continue
			}
			event, err := eventOf(record)
			if err == nil && !slices.ContainsFunc(filters, func(drops mvcc.FilterFunc) bool { return drops(event) }) {
				batch.Events, size = append(batch.Events, event), size+len(record.Data)
				err = meter.Spend(1, len(record.Data))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && watch.PrevKv {
		err = r.addPrevious(ctx, meter, &batch)
	}
	return batch, err
}

func eventOf(record scan.Record) (*mvccpb.Event, error) {
	event := &mvccpb.Event{Kv: &mvccpb.KeyValue{}}
	err := proto.Unmarshal(record.Data, event.Kv)
	if record.Deletes() {
		event.Type, event.Kv.ModRevision = mvccpb.Event_DELETE, record.Revision().Main
	}
	return event, err
}

// addPrevious gives each event the value that it replaced. It shortens the batch if those are large.
func (r *Reader) addPrevious(ctx context.Context, meter Meter, batch *Batch) error {
	size := 0
	for i, event := range batch.Events {
		revision := event.Kv.ModRevision
		if size >= batchBytes && revision != batch.Events[i-1].Kv.ModRevision {
			batch.Events, batch.Next = batch.Events[:i], revision
			break
		}
		if v3rpc.IsCreateEvent(event) {
			continue
		}
		// As in etcd, an event whose previous value has been compacted goes without it.
		found, err := r.store.KV().Range(ctx, event.Kv.Key, nil, mvcc.RangeOptions{Rev: revision - 1})
		if err != nil || len(found.KVs) == 0 {
			continue
		}
		event.PrevKv = found.KVs[0]
		size += len(event.PrevKv.Value)
		if err := meter.Spend(1, len(event.PrevKv.Value)); err != nil {
			return err
		}
	}
	return ctx.Err()
}

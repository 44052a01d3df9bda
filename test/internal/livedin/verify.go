package livedin

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

// settled are the prefixes that neither a load nor the sandbox's Kubernetes writes to, and in which nothing expires.
var settled = []string{Secrets, Widgets, Nodes}

// Verify checks that a cluster still has the Secrets, Widgets and Nodes of this database, with their revisions.
func (d *Database) Verify(ctx context.Context, kv clientv3.KV) error {
	return d.verifyAt(ctx, kv, 0, settled)
}

// VerifyHistory checks that a cluster can still read all objects as they were at the database's oldest revision.
func (d *Database) VerifyHistory(ctx context.Context, kv clientv3.KV) error {
	return d.verifyAt(ctx, kv, d.CompactedAt, []string{"/registry/"})
}

func (d *Database) verifyAt(ctx context.Context, kv clientv3.KV, revision int64, prefixes []string) error {
	want, err := d.recordsAt(revision, prefixes)
	if err != nil {
		return err
	}
	for _, prefix := range prefixes {
		reply, err := kv.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		for _, got := range reply.Kvs {
			if !proto.Equal(got, want[string(got.Key)]) {
				return fmt.Errorf("%s, last written at revision %d, is not as in the database", got.Key, got.ModRevision)
			}
			delete(want, string(got.Key))
		}
	}
	if len(want) > 0 {
		return fmt.Errorf("%d keys of the database are missing", len(want))
	}
	return nil
}

// recordsAt reads from the file what was live under the prefixes at a revision. Zero means the newest.
func (d *Database) recordsAt(revision int64, prefixes []string) (map[string]*mvccpb.KeyValue, error) {
	db, err := bolt.Open(d.File(), 0o600, &bolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	live := map[string]*mvccpb.KeyValue{}
	return live, db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(schema.Key.Name()).ForEach(func(position, encoded []byte) error {
			record := &mvccpb.KeyValue{}
			err := proto.Unmarshal(encoded, record)
			wanted := slices.ContainsFunc(prefixes, func(p string) bool { return bytes.HasPrefix(record.Key, []byte(p)) })
			switch {
			case !wanted || revision != 0 && mvcc.BytesToRev(position).Main > revision:
			case mvcc.IsTombstone(position):
				delete(live, string(record.Key))
			default:
				live[string(record.Key)] = record
			}
			return err
		})
	})
}

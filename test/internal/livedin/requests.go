package livedin

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// This file has the requests in the form that kube-apiserver sends them.

// ListPages reads every key under a prefix: each page at the revision of the first, and from just after the last key.
func ListPages(ctx context.Context, kv clientv3.KV, prefix string, pageSize int64) (keys int, _ error) {
	from, end := prefix, clientv3.GetPrefixRangeEnd(prefix)
	for revision := int64(0); ; {
		page, err := kv.Get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
		if err != nil {
			return keys, err
		}
		keys += len(page.Kvs)
		if !page.More {
			return keys, nil
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}

// guarded applies op if the key is at that revision, and otherwise at the revision that it turns out to have.
// It returns the revision of the change, which is zero if a deletion found nothing.
func guarded(ctx context.Context, kv clientv3.KV, op clientv3.Op, revision int64) (int64, error) {
	key := string(op.KeyBytes())
	for {
		txn := kv.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(op)
		// A create does not ask for what is in its way.
		if revision != 0 {
			txn = txn.Else(clientv3.OpGet(key))
		}
		reply, err := txn.Commit()
		switch {
		case err != nil:
			return 0, err
		case reply.Succeeded && op.IsDelete() && revision == 0:
			return 0, nil
		case reply.Succeeded:
			return reply.Header.Revision, nil
		case revision == 0:
			revision = unknownRevision
		default:
			revision = 0
			if found := reply.Responses[0].GetResponseRange().Kvs; len(found) > 0 {
				revision = found[0].ModRevision
			}
		}
	}
}

// unknownRevision is one that no key has.
const unknownRevision = 1

package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	usagePage = 500
	// maxPrefixes bounds the memory that keys without a common prefix could take.
	maxPrefixes = 10_000
	topPrefixes = 3
)

// prefixOf names a Kubernetes resource, with its group if it has one, or else the first part of the key.
func prefixOf(key string) string {
	parts := strings.SplitAfterN(key, "/", 5)
	n := 1
	if parts[0] == "/" {
		n = 2
	}
	if strings.HasPrefix(key, "/registry/") {
		if n = 3; strings.Contains(parts[2], ".") {
			n = 4
		}
	}
	prefix := strings.Join(parts[:min(n, len(parts))], "")
	quoted := strconv.QuoteToGraphic(prefix[:min(len(prefix), 100)])
	return quoted[1 : len(quoted)-1]
}

// usage sums every revision, since history holds space too. It pages through the database
// itself: a Range would count all remaining keys again for each page, and copy the values.
func (m *member) usage(ctx context.Context, _ rpc.None) ([]state.PrefixUsage, error) {
	// Commit first: etcd appends its buffered writes to each page, and continuing from those would skip all in between.
	end := mvcc.RevToBytes(mvcc.Revision{Main: m.etcd.KV().Rev() + 1}, mvcc.NewRevBytes())
	m.etcd.Backend().ForceCommit()
	sums := map[string]state.PrefixUsage{}
	for from := []byte{0}; from != nil; {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		tx := m.etcd.Backend().ConcurrentReadTx()
		revisions, values := tx.UnsafeRange(schema.Key, from, end, usagePage)
		for _, value := range values {
			// The key is the record's first field.
			_, _, tag := protowire.ConsumeTag(value)
			key, _ := protowire.ConsumeBytes(value[max(tag, 0):])
			prefix := prefixOf(string(key))
			if _, known := sums[prefix]; !known && len(sums) >= maxPrefixes {
				prefix = "other keys"
			}
			sums[prefix] = state.PrefixUsage{Prefix: prefix, Size: sums[prefix].Size + api.Size(len(value)), Revisions: sums[prefix].Revisions + 1}
		}
		if from = nil; len(revisions) >= usagePage {
			from = append(slices.Clone(revisions[len(revisions)-1]), 0)
		}
		tx.RUnlock()
	}
	prefixes := slices.SortedFunc(maps.Values(sums), func(a, b state.PrefixUsage) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Prefix, b.Prefix))
	})
	return prefixes[:min(len(prefixes), topPrefixes)], nil
}

// followPrefixes measures the largest prefixes while this member leads under NOSPACE, so that the status can name them.
func (m *member) followPrefixes(ctx context.Context) {
	for counted := int64(-1); wake.Sleep(ctx, time.Second); {
		var prefixes []state.PrefixUsage
		if !m.leads() || !m.outOfSpace() {
			counted = -1
		} else if store := m.spaceReport().Store; store.Compacted == counted || store.Compacting {
			continue
		} else {
			prefixes, _ = m.usage(ctx, rpc.None{})
			counted = store.Compacted
		}
		m.prefixes.Store(&prefixes)
	}
}

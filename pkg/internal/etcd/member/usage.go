package member

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// maxPrefixes bounds the memory that keys without a common prefix could take.
	maxPrefixes = 10_000
	otherKeys   = "other keys"
	topPrefixes = 3
)

// usage sums every revision, since history holds space too.
func (m *member) usage(ctx context.Context, _ rpc.None) ([]state.PrefixUsage, error) {
	ctx, cancel := m.beginScan(ctx)
	defer cancel()
	view := scan.Open(m.etcd)
	defer view.Close()
	sums := map[string]*state.PrefixUsage{}
	err := view.Stored(ctx, -1, view.Newest, func(r scan.Record) {
		prefix := state.RawPrefixOf(r.Key())
		sum := sums[string(prefix)]
		if sum == nil && len(sums) >= maxPrefixes {
			prefix = []byte(otherKeys)
			sum = sums[otherKeys]
		}
		if sum == nil {
			sum = &state.PrefixUsage{Prefix: state.PrintableKey(string(prefix))}
			sums[string(prefix)] = sum
		}
		sum.Size += api.Size(len(r.Data))
		sum.Revisions++
	})
	if err != nil {
		return nil, err
	}
	var prefixes []state.PrefixUsage
	for _, sum := range sums {
		prefixes = append(prefixes, *sum)
	}
	slices.SortFunc(prefixes, func(a, b state.PrefixUsage) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Prefix, b.Prefix))
	})
	return prefixes[:min(len(prefixes), topPrefixes)], nil
}

// followPrefixes measures the largest prefixes while this member leads under NOSPACE, so that the status can name them.
func (m *member) followPrefixes(ctx context.Context) {
	for counted := int64(-1); wake.Sleep(ctx, time.Second); {
		var prefixes []state.PrefixUsage
		if !m.leads() || !m.alarmed(state.NoSpace) {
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

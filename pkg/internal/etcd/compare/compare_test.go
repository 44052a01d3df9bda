package compare

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// peer holds one value, and gains a revision each millisecond.
type peer struct {
	mu    sync.Mutex
	value uint64
	// offset is added to its revision, and misreads is how many scans see another value.
	offset          int64
	misreads, scans int
	down            bool
	compactionHash  uint32
	cost            time.Duration
}

func (p *peer) Mark(ctx context.Context) (state.Mark, error) {
	if p.down {
		<-ctx.Done()
		return state.Mark{}, ctx.Err()
	}
	time.Sleep(time.Millisecond)
	p.mu.Lock()
	defer p.mu.Unlock()
	return state.Mark{Revision: time.Now().UnixMilli() + p.offset, Compaction: state.CompactionHash{Hash: p.compactionHash}}, nil
}

func (p *peer) Sums(_ context.Context, req state.SumsRequest) (state.Sums, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if req.Revision > time.Now().UnixMilli()+p.offset {
		return state.Sums{}, errors.New("a future revision")
	}
	sum := p.value
	if p.scans++; p.scans <= p.misreads {
		sum++
	}
	sums := state.Sums{Buckets: []uint64{7, sum}, Cost: p.cost}
	if slices.Contains(req.List, 1) {
		sums.Records = []state.RecordSum{{Key: []byte("/same"), Sum: 99}, {Key: []byte("/odd"), Sum: sum}}
	}
	return sums, nil
}

// comparerOf returns the comparer of the first peer, which leads. The member IDs count from 1.
func comparerOf(peers ...*peer) *Comparer {
	cluster := Cluster{Leads: true}
	for i := range peers {
		cluster.Members = append(cluster.Members, state.Member{ID: api.ID(i + 1)})
	}
	return New(Config{
		Self: 1, Cluster: func() Cluster { return cluster }, Peer: func(m state.Member) Peer { return peers[m.ID-1] },
		Checks: api.CorruptionChecks{AfterCompaction: new(true)}, MarkLimit: time.Second, Changed: func() {},
	})
}

func TestVouch(t *testing.T) {
	for name, c := range map[string]struct {
		peers            []*peer
		refused, differs bool
		keys             []string
	}{
		"all agree":               {peers: []*peer{{}, {}, {}}},
		"it is alone":             {peers: []*peer{{}}},
		"the others are down":     {peers: []*peer{{}, {down: true}, {down: true}}},
		"one is misread once":     {peers: []*peer{{misreads: 1}, {}, {}}},
		"another differs":         {peers: []*peer{{}, {value: 5}, {}}, differs: true, keys: []string{"/odd"}},
		"it differs":              {peers: []*peer{{value: 5}, {}, {}}, refused: true, differs: true, keys: []string{"/odd"}},
		"one against one":         {peers: []*peer{{}, {value: 5}, {down: true}}, refused: true, differs: true, keys: []string{"/odd"}},
		"its revision lags":       {peers: []*peer{{offset: -1000}, {}, {}}, refused: true, differs: true},
		"its revision runs ahead": {peers: []*peer{{offset: 1000}, {}, {}}, refused: true, differs: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				comparer := comparerOf(c.peers...)
				compared, err := comparer.Vouch(t.Context())
				last := comparer.Last()
				if !compared || fail.Unsafe.Is(err) != c.refused || last.Differs() != c.differs || last.Confirmed != c.differs || !slices.Equal(last.Keys, c.keys) {
					t.Errorf("got %+v (%v)", last, err)
				}
			})
		})
	}
}

func TestTheBackgroundKeepsToItsShareOfACoreUntilThereIsAHint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		odd := &peer{cost: 5 * time.Second}
		comparer := comparerOf(&peer{}, odd, &peer{})
		go comparer.Run(t.Context())
		time.Sleep(time.Hour)
		odd.mu.Lock()
		share := float64(odd.scans) * odd.cost.Seconds() / time.Hour.Seconds()
		odd.value, odd.compactionHash = 5, 5
		odd.mu.Unlock()
		if share < 0.005 || share > 0.02 {
			t.Errorf("the scans took %.3f of a core", share)
		}
		time.Sleep(2 * hintInterval)
		if last := comparer.Last(); !last.Confirmed {
			t.Errorf("after a compaction whose hashes differ, the last comparison is %+v", last)
		}
	})
}

package announcer

import (
	"context"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// claimInterval is short enough for a founder that listens for a few seconds to hear several claims.
const claimInterval = time.Second

// Claimer keeps telling whoever has the founder's address that the cluster exists. A founder that has been
// reinstalled may know none of today's hosts, and would found another, which a reinstalled node may then join.
type Claimer struct {
	Store *hoststate.Store
	// Speaks reports whether this host speaks for the cluster now.
	Speaks func() bool
	Send   func(context.Context, string, state.Claim) error
}

// Run returns when ctx ends.
func (c *Claimer) Run(ctx context.Context) {
	for began := time.Now(); wake.Sleep(ctx, claimInterval-time.Since(began)); {
		began = time.Now()
		if !c.Speaks() {
			continue
		}
		claim, places := c.Store.Facts().Claims()
		sending, cancel := context.WithTimeout(ctx, claimInterval)
		var sent sync.WaitGroup
		for _, where := range places {
			// Most often nothing is there.
			sent.Go(func() { _ = c.Send(sending, where, claim) })
		}
		sent.Wait()
		cancel()
	}
}

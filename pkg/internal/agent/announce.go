package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	announceInterval = time.Second
	announceTimeout  = 2 * time.Second
	// unattendedAfter is how long a host goes without a leader's call before it keeps announcing itself.
	unattendedAfter = 3 * time.Second
)

// announce tells every other host of each change here. That wakes the leader,
// whoever it is, and ends the freshness of every cached status.
func (a *Agent) announce(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	// Each contact has a goroutine, so that a dead host delays no other's news.
	announcers := map[agentapi.Contact]context.CancelFunc{}
	for {
		epoch := a.adopted.Epoch()
		// The host's own name is among them, in case another machine runs under it.
		contacts := agentapi.Contacts(a.State(), a.opts.Join, "")
		for _, contact := range contacts {
			if announcers[contact] == nil {
				ctx, stop := context.WithCancel(ctx)
				announcers[contact] = stop
				running.Go(func() { a.announceTo(ctx, contact) })
			}
		}
		for contact, stop := range announcers {
			if !slices.Contains(contacts, contact) {
				stop()
				delete(announcers, contact)
			}
		}
		if !a.adopted.Wait(ctx, epoch, time.Hour) {
			return
		}
	}
}

func (a *Agent) announceTo(ctx context.Context, contact agentapi.Contact) {
	for ctx.Err() == nil {
		epoch := a.changed.Epoch()
		a.mu.Lock()
		word := state.Announcement{Address: a.address}
		a.mu.Unlock()

		if err := a.tell(ctx, contact, word); err != nil {
			klog.V(2).InfoS("Cannot announce", "to", contact, "reason", err)
		}
		for a.changed.Wait(ctx, epoch, announceInterval) && a.changed.Epoch() == epoch && a.attended() {
			continue
		}
	}
}

func (a *Agent) tell(ctx context.Context, contact agentapi.Contact, word state.Announcement) error {
	if contact.Where == word.Address.String() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	theirs, err := agentapi.Announce.Call(ctx, a.client.Via(contact), word)
	if err == nil {
		a.adopt(theirs)
	}
	return err
}

func (a *Agent) attended() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	// The leader sends the config to the address in the report, where a host that has lost it does not get it.
	return time.Since(a.polledAt) < unattendedAfter && !a.addressGone
}

// hear answers with the host's cluster state, which is how a host that was off learns the newest config.
func (a *Agent) hear(ctx context.Context, word state.Announcement) (state.ClusterState, error) {
	if from := callerOf(ctx).Host; from != "" && (from != a.Name() || word.Address != a.Record().Address) {
		a.observer.Heard(from, word.Address)
		a.clusterChanged.Notify()
	}
	return a.State(), nil
}

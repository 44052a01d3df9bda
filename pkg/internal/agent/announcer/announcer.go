// Package announcer tells every other host of each change on this one. That wakes the leader, and outdates every
// cached status. The replies carry the cluster state, which is how a host that was off learns the newest config.
package announcer

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/address"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	announceInterval = time.Second
	announceTimeout  = 2 * time.Second
	// unattendedAfter is how long a host goes without a leader's call before it keeps announcing itself.
	unattendedAfter = 3 * time.Second
)

// Announcer owns the announcements, and the time of the leader's last call.
type Announcer struct {
	Store   *hoststate.Store
	Address *address.Tracker
	// Join lists hosts beyond those in the cluster state.
	Join []string
	// Send announces to one host, which replies with its cluster state.
	Send func(context.Context, agentapi.Contact, state.Announcement) (state.ClusterState, error)
	// Changed signals a change on this host.
	Changed *wake.Signal

	mu       sync.Mutex
	polledAt time.Time
}

// Polled notes that a leader has asked for this host's report.
func (a *Announcer) Polled() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.polledAt = time.Now()
}

// Run announces until ctx ends.
func (a *Announcer) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	// Each contact has a goroutine, so that a dead host delays no announcement to another.
	announcers := map[agentapi.Contact]context.CancelFunc{}
	for {
		epoch := a.Store.Adopted.Epoch()
		// The host's own name is among them, in case another machine runs under it.
		contacts := agentapi.Contacts(a.Store.State(), a.Join, "")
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
		if !a.Store.Adopted.Wait(ctx, epoch, time.Hour) {
			return
		}
	}
}

func (a *Announcer) announceTo(ctx context.Context, contact agentapi.Contact) {
	for ctx.Err() == nil {
		epoch := a.Changed.Epoch()
		addr, _ := a.Address.Current()
		if err := a.tell(ctx, contact, state.Announcement{Address: addr}); err != nil {
			klog.V(2).InfoS("Cannot announce", "to", contact, "reason", err)
		}
		for a.Changed.Wait(ctx, epoch, announceInterval) && a.Changed.Epoch() == epoch && a.attended() {
			continue
		}
	}
}

func (a *Announcer) tell(ctx context.Context, contact agentapi.Contact, message state.Announcement) error {
	if contact.Where == message.Address.String() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	theirs, err := a.Send(ctx, contact, message)
	if err == nil {
		a.Store.Adopt(theirs)
	}
	return err
}

func (a *Announcer) attended() bool {
	_, gone := a.Address.Current()
	a.mu.Lock()
	defer a.mu.Unlock()
	// The leader sends the config to the address in the report, where a host that has lost it does not get it.
	return time.Since(a.polledAt) < unattendedAfter && !gone
}

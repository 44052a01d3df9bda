// Package address chooses the address at which a host takes part in the cluster, and notices when that must change.
package address

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

const (
	checkInterval = 5 * time.Second
	// goneAfter outlasts a network manager that takes an address away and gives it back.
	goneAfter = 2 * time.Second
)

// Tracker owns the host's address.
type Tracker struct {
	Store *hoststate.Store

	mu      sync.Mutex
	address netip.Addr
	gone    bool
}

// Current returns the last address that the host has had. If gone is set, it is on none of the host's interfaces.
func (t *Tracker) Current() (addr netip.Addr, gone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.address, t.gone
}

// Choose returns the address that the host takes under that config. It prefers the one in its record.
func (t *Tracker) Choose(cfg api.Cluster) (netip.Addr, error) {
	local, err := hostaddr.Read()
	if err != nil {
		return netip.Addr{}, err
	}
	last := t.Store.Record().Address
	// A standby is not in the config yet, so only its enrolment has its address.
	if e := t.Store.State().Enrolment(t.Store.Name()); e.Key != "" {
		last = cmp.Or(last, e.Address)
	}
	return local.Choose(&cfg, t.Store.Name(), last)
}

// Update chooses the address and makes it the current one. If none fits the config, it returns the last one with the reason.
func (t *Tracker) Update() (netip.Addr, error) {
	cfg := t.Store.State().Config
	addr, err := t.Choose(cfg)
	if err != nil {
		configured, _ := cfg.Host(t.Store.Name())
		addr = cmp.Or(t.Store.Record().Address, configured.Address)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.address, t.gone = addr, err != nil
	return addr, err
}

// AwaitChange returns when the host should be at another address than addr, or has lost it.
func (t *Tracker) AwaitChange(ctx context.Context, addr netip.Addr) {
	gone := func() bool {
		local, err := hostaddr.Read()
		return err == nil && !local.Has(addr)
	}
	adopted := &t.Store.Adopted
	for epoch := adopted.Epoch(); adopted.Wait(ctx, epoch, checkInterval); {
		epoch = adopted.Epoch()
		if now, err := t.Choose(t.Store.State().Config); err == nil && now != addr || gone() && wake.Sleep(ctx, goneAfter) && gone() {
			return
		}
	}
}

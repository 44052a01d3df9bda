package agent

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// addressGoneAfter outlasts a network manager that takes an address away and gives it back.
const addressGoneAfter = 2 * time.Second

func (a *Agent) chooseAddress() (netip.Addr, error) { return a.addressUnder(a.State().Config) }

func (a *Agent) addressUnder(cfg api.Cluster) (netip.Addr, error) {
	local, err := hostaddr.Read()
	if err != nil {
		return netip.Addr{}, err
	}
	return local.Choose(&cfg, a.Name(), a.Record().Address)
}

func (a *Agent) moveTo(addr netip.Addr) {
	a.noteInRecord(func(r *state.Record) { r.Address, r.DataDir = addr, a.opts.DataDir })
	a.mu.Lock()
	a.address, a.addressGone = addr, false
	a.mu.Unlock()
	a.observer.Heard(a.Name(), addr)
}

// keepUp returns when the host should be at another address, or has lost its own.
func (a *Agent) keepUp(ctx context.Context, addr netip.Addr) {
	gone := func() bool {
		local, err := hostaddr.Read()
		return err == nil && !local.Has(addr)
	}
	for epoch := a.adopted.Epoch(); a.adopted.Wait(ctx, epoch, upkeepInterval); {
		epoch = a.adopted.Epoch()
		if now, err := a.chooseAddress(); err == nil && now != addr || gone() && wake.Sleep(ctx, addressGoneAfter) && gone() {
			return
		}
	}
}

// runWithoutAddress returns once the host has an address that fits the config. Until then its agent
// answers on every address that it does have, so that status can say why, and recover can reach it.
func (a *Agent) runWithoutAddress(ctx context.Context) {
	cfg := a.State().Config
	configured, _ := cfg.Host(a.Name())
	last := cmp.Or(a.Record().Address, configured.Address)
	a.mu.Lock()
	a.address, a.addressGone = last, true
	a.mu.Unlock()
	defer a.keepRenewing(ctx, last)()
	if closeAPI, err := a.serveAPI(netip.Addr{}); err == nil {
		defer closeAPI()
	}
	for {
		epoch := a.adopted.Epoch()
		_, err := a.chooseAddress()
		if err == nil {
			return
		}
		if a.setPhase(state.Blocked, err.Error()); !a.adopted.Wait(ctx, epoch, blockedPause) {
			return
		}
	}
}

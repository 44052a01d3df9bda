package main

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap/steps"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The checks here are those of a cluster that has, or had, stock members.

// endangers reports whether the quorum hangs on the host's member. With one or two voters it always does, and the user accepts a pause.
func (w *world) endangers(h *node) bool {
	others, voters := w.latest().committed.countVoters(func(m state.Member) bool {
		o := w.hostAt(m.Address)
		return o != h && o.runs(m.ID) && o.fresh()
	})
	return h.fresh() && voters > 2 && spare(others, voters) < 0
}

func (w *world) checkSwapStop(h *node, s *swap) {
	if other := w.memberHost(func(o *node, _ api.ID) bool {
		return o != h && o.swapping && (o.disabled || o.swap != nil && o.swap.step == steps.EndTrial)
	}); other != nil {
		w.violate(oneAtATime, "a swap stops %s while another has %s down", h.name, other.name)
	}
	if !s.back && s.endangers && w.endangers(h) {
		w.violate(quorumKept, "a swap stops %s, which the quorum needs", h.name)
	}
}

func (w *world) checkRaise() {
	if h := w.memberHost(func(h *node, _ api.ID) bool { return h.swapping }); h != nil && len(w.latest().committed.members) > 1 {
		w.violate(wayBack, "the version is raised while the trial of %s can still fail", h.name)
	}
}

func (w *world) checkStockIsLetIn() {
	stock := w.stockMember()
	if stock == nil {
		return
	}
	if h := w.memberHost(func(h *node, id api.ID) bool { return h.runs(id) && !h.letsIn(stock) }); h != nil {
		w.violate(stockLetIn, "%s shuts out the stock member on %s", h.name, stock.name)
	}
}

func (w *world) checkSetAsideInMigration(h *node) {
	if m, _ := h.desired.Migration.MemberOn(h.name); m.ID == h.data.id && h.data.cluster.committed.votes(m.ID) {
		w.violate(dataKept, "%s sets aside the data of a member that migrates", h.name)
	}
}

// besideStock leaves a deposed leader to the fence.
func (v verdict) besideStock() {
	switch v.step.(type) {
	case plan.ShareState, plan.UpdateState:
	default:
		if h := v.stockMember(); h != nil && v.current() {
			v.violate(stockLeftAlone, "%s, while %s runs stock etcd", v.step, h.name)
		}
	}
}

// lackOfMigration is lack for a mixed schedule.
func (w *world) lackOfMigration() string {
	c := w.latest()
	if h := w.nextToSwap(0); h != nil {
		return h.name + " has not finished its swap"
	}
	for _, m := range c.versions[0].Migration.Members {
		left := slices.ContainsFunc(c.versions, func(d *version) bool { return !lists(d, m.Name) })
		if !left && !w.lost.has(w.host(m.Name)) && !c.committed.votes(m.ID) {
			return m.Name + " has not kept its member ID"
		}
	}
	switch down := w.memberHost(func(h *node, id api.ID) bool { return !h.runs(id) || !h.fresh() }); {
	case down != nil:
		return down.name + " does not serve"
	case w.endsStock():
		return ""
	case w.newest().Migration != nil:
		return "the migration has not ended"
	case !c.committed.db().raised:
		return "the version is still held back"
	}
	return w.lack(w.newest())
}

package main

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file has the hosts that start out of the cluster's hearing: reinstalled founders, and voters that were given up.

const (
	claimMemory = time.Minute
	// lateRounds keeps a late network within the time that a host waits for it.
	lateRounds = 12
)

// claim has a host that speaks for its cluster call those that may be in a second one.
func (w *world) claim(h *node) {
	if w.now-h.claimedAt > claimMemory {
		h.claim = state.Claim{}
	}
	if h.data == nil || h.phase == state.Retired || h.fresh() && !h.leads() {
		return
	}
	claim, places := h.facts().Claims()
	for _, other := range w.hosts {
		heard := len(places) > 0 && other != h && reaches(h, other) && !h.agentBlocked && !other.agentBlocked && !other.stock && !other.revoked(h)
		if heard && other.facts().Heeds(claim, other.knows(h)) && slices.Contains(places, other.address.String()) {
			other.claim, other.claimedAt = claim, w.now
		}
	}
}

// reinstallFounder gives the founder's bundle to an empty machine, whose network is late, or stays down until it is mended.
var reinstallFounder = &eventKind{func(w *world, e event) {
	h := w.founder()
	if !w.survives(h) {
		return
	}
	w.say("%s is reinstalled, and has no network yet", h.name)
	w.tally["founders reinstalled"]++
	w.lost |= 1 << h.index
	h.install(h.issued)
	h.side = 2
	w.start(h)
	if e.who%2 == 0 {
		h.late = true
		run.do(w, event{n: e.n % lateRounds})
		w.mend(h)
	} else {
		run.do(w, event{n: 16 + e.n%8})
	}
}}

// returnAfterRecovery gives up all voters but one. They then get power before their uplink.
var returnAfterRecovery = &eventKind{func(w *world, e event) {
	mend.do(w, event{})
	run.do(w, event{n: 30})
	if len(w.clusters) == 0 || w.foundedTwice() || w.newest() == nil || w.lack(w.newest()) != "" || w.newest().Config.NodeCount() == 1 {
		return
	}
	nodes := w.newest().Config.Nodes
	var lost []*node
	for i, n := range nodes {
		if h := w.host(n.Name); i != e.who%len(nodes) {
			h.crash()
			h.destroyed, lost = true, append(lost, h)
		}
	}
	w.say("all nodes but one lose power, and are given up")
	run.do(w, event{n: 2})
	w.replaceCluster(0, false, everyHost)
	run.do(w, event{n: 4})
	w.say("they get power before their uplink")
	w.tally["returns after a recovery"]++
	for _, h := range lost {
		h.destroyed, h.side = false, 2
		w.start(h)
	}
	run.do(w, event{n: e.n % lateRounds})
	mend.do(w, event{})
	run.do(w, event{n: 2})
}}

func (w *world) founder() *node { return w.hosts[map[bool]int{true: 1}[w.setup.onNode]] }

// foundedTwice reports whether a host still holds a cluster that was founded beside the first.
func (w *world) foundedTwice() bool { return len(w.rivals) > 0 }

func (w *world) isRival(c state.Identity) bool {
	return len(w.clusters) > 0 && c.Known() && c.Lineage != w.latest().Lineage
}

// forgetRivals drops those whose data is left on no host that could still run a member.
func (w *world) forgetRivals() {
	w.rivals = slices.DeleteFunc(w.rivals, func(c *cluster) bool {
		gone := !slices.ContainsFunc(w.hosts[:], func(h *node) bool { return h.data != nil && h.data.cluster == c && h.phase != state.Retired })
		if gone {
			w.tally["second clusters ended"]++
		}
		return gone
	})
}

// rivalsMustYield reports whether the first cluster is alive and has had two voters, and no other has.
func (w *world) rivalsMustYield() bool {
	settled := func(v *version) bool { return !v.Provisional }
	// A lone node that has finished its install cannot tell a host that joined by token from a thief of that token.
	believed := func(h *node) bool { return h.key == "" || !w.founder().desired.Installed }
	return !slices.ContainsFunc(w.rivals, func(c *cluster) bool { return slices.ContainsFunc(c.versions, settled) }) &&
		slices.ContainsFunc(w.hosts[:], func(h *node) bool {
			return believed(h) && h.up && h.data != nil && h.phase != state.Retired && !w.isRival(h.data.cluster.Identity) && !h.desired.Provisional && h.desired.Keeps(h.name)
		})
}

// hadTwoVoters is what makes a cluster one that must never yield.
func (c *cluster) hadTwoVoters() bool {
	for e := c.committed; e != nil; e = e.prev {
		if _, voters := e.countVoters(func(state.Member) bool { return true }); voters > 1 {
			return true
		}
	}
	return false
}

// mayYield reports whether the host's cluster may give way to that one.
func (w *world) mayYield(h *node, to state.Identity) bool {
	all := slices.Concat(w.clusters, w.rivals)
	i := slices.IndexFunc(all, func(c *cluster) bool { return c.Identity == h.desired.Cluster })
	return to.Lineage != h.desired.Cluster.Lineage && (i < 0 || !all[i].hadTwoVoters())
}

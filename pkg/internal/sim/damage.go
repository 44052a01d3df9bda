package main

import (
	"math/rand/v2"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file has the schedules in which a member's data changes unnoticed, and the comparisons that find that.

// firstDamageSeed is where the schedules begin that add damage, reinstalled founders and late networks to the other kinds.
const firstDamageSeed = 3_000_000_001

func generateDamage(seed uint64, only invariant) schedule {
	s := generate(seed-firstDamageSeed+[]uint64{1, 1, 1, firstTokenSeed}[seed%4], only)
	s.setup.compares = true
	r := rand.New(rand.NewPCG(seed, 1))
	menu := [][]*eventKind{{damage, damage, damage, misread}, {reinstallFounder}, {damage, reinstallFounder, returnAfterRecovery}}[r.IntN(3)]
	for range 1 + r.IntN(4) {
		s.events = slices.Insert(s.events, 1+r.IntN(len(s.events)), event{menu[r.IntN(len(menu))], r.IntN(1 << 8), r.IntN(1 << 8)})
	}
	return s
}

// damage changes a value. Some hosts get the same wrong one, as from a bug.
var damage = &eventKind{func(w *world, e event) {
	h := w.victim(e)
	if h.data == nil {
		return
	}
	if h.data.content = int(w.newID()); e.n%2 == 0 {
		h.data.content = -1
	}
	w.say("a value on %s changes unnoticed, to %d", h.name, h.data.content)
	w.tally[map[bool]string{true: "leaders damaged", false: "followers damaged"}[h.leads()]]++
	w.settleTruth()
}}

var misread = onHost("will be misread once", func(_ *world, h *node, _ event) { h.misread = true })

// settleTruth takes for right what a majority of the voters hold, since nobody could know better.
func (w *world) settleTruth() {
	for _, h := range w.hosts {
		if d := h.data; d != nil && d.cluster.committed.hasMajority(func(m state.Member) bool {
			other := w.hostAt(m.Address)
			return other.holds(m.ID) && other.data.content == d.content
		}) {
			d.cluster.truth = d.content
		}
	}
	for _, h := range w.hosts {
		if h.data != nil && h.data.wrong() {
			h.data.wasWrong = true
		}
	}
}

func (d *data) wrong() bool { return d.content != d.cluster.truth }

// compare is one comparison by the host's member. One that is misread stands alone, and that is not confirmed.
func (w *world) compare(h *node, withLearners bool) {
	c := &state.Comparison{Term: h.data.term, Confirmed: true}
	var contents []int
	for _, m := range h.data.applied.members {
		p := w.peer(h, m)
		if p == nil || !p.fresh() || m.Learner && !withLearners && !h.desired.Differences.Disputed(m.ID) || h.desired.Differences.Outvoted(m.ID) {
			continue
		}
		content := p.data.content
		if p.misread {
			content, p.misread, c.Confirmed = int(w.newID()), false, false
		}
		i := slices.Index(contents, content)
		if i < 0 {
			i, contents, c.Groups = len(contents), append(contents, content), append(c.Groups, state.Group{})
		}
		c.Groups[i].Members = append(c.Groups[i].Members, m.ID)
	}
	c.Confirmed = c.Confirmed && c.Differs()
	h.process.comparison = c
}

// vouched reports whether the member's data may be served or copied.
func (w *world) vouched(h *node) bool {
	if !w.setup.compares {
		return true
	}
	w.compare(h, false)
	return h.process.comparison.Vouches(h.data.id, h.data.applied.members, h.desired.Differences) == nil
}

// tendData compares in the background, and closes the client port of a member that has been outvoted.
func (w *world) tendData(h *node) {
	if h.process == nil {
		return
	}
	if h.leads() && h.fresh() && w.rounds%4 == 0 {
		w.compare(h, true)
	}
	if h.desired.Differences.Outvoted(h.data.id) {
		h.process.open, h.process.checked = false, false
	}
}

// checkSource is for a member whose data is copied to another, or to a backup.
func (w *world) checkSource(h *node) {
	if h.data.wrong() && h.fresh() && h.data.applied.hasMajority(func(m state.Member) bool {
		p := w.peer(h, m)
		return p != nil && p.fresh() && !p.data.wasWrong
	}) {
		w.violate(rightData, "the wrong data of %s is copied, although a majority could have said so", h.name)
	}
}

func (v verdict) outvote(to state.ClusterState) {
	for _, found := range to.Differences {
		if h := v.host(found.Host); found.Outvoted && h.holds(found.Member) && !h.data.wasWrong {
			v.violate(rightData, "%s is outvoted, and its data is right", h.name)
		}
	}
}

// replace checks the removal of a member for its data.
func (v verdict) replace(h *node) {
	v.tally["damaged members removed"]++
	before := func(d *version) bool {
		return d.Keeps(h.name) && slices.ContainsFunc(d.Differences, func(found state.Difference) bool { return found.Host == h.name && found.Replaced })
	}
	switch {
	case !v.mayBe(func(d *version) bool { return !before(d) }):
		v.violate(asAsked, "%s is replaced for the second time", h.name)
	case !v.mayBe(func(d *version) bool { return d.Rollout == nil }):
		v.violate(inOrder, "%s is replaced during a rollout", h.name)
	}
}

// outOfDispute is for a step that copies one version of the data, or puts one at risk.
func (v verdict) outOfDispute() {
	if !v.mayBe(func(d *version) bool { return disputedIn(d, v.view) < 2 }) {
		v.violate(rightData, "%s, while nobody knows whose data is right", v.step)
	}
}

func disputedIn(d *version, view *entry) int {
	return len(slices.DeleteFunc(slices.Clone(view.members), func(m state.Member) bool { return !d.Differences.Disputed(m.ID) }))
}

// operateDamage does what status asks of a person, once nothing has happened for a while.
func (w *world) operateDamage(d *version) {
	l, committed := w.leader(0), w.latest().committed
	if l == nil || !w.idle {
		return
	}
	twice := slices.ContainsFunc(d.Differences, func(found state.Difference) bool { return found.Replaced })
	for _, m := range committed.members {
		switch h := w.hostAt(m.Address); {
		case !h.holds(m.ID):
		case d.Differences.Outvoted(m.ID) && (twice || d.Rollout != nil) && w.canDoWithout(h):
			w.tally["damaged members removed by hand"]++
			w.removeByHand(h)
			return
		case disputedIn(d, committed) > 1 && h.data.content != l.data.content:
			w.say("the user keeps the data of %s, and sets that of %s aside", l.name, h.name)
			w.tally["disputes settled by hand"]++
			h.crash()
			h.data = nil
			w.start(h)
		}
	}
}

func (w *world) canDoWithout(h *node) bool {
	others, voters := w.latest().committed.countVoters(func(m state.Member) bool { return w.hostAt(m.Address) != h && w.hostAt(m.Address).fresh() })
	return spare(others, voters-1) >= 0
}

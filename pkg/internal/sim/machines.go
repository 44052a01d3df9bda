package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// firstTokenSeed is where the schedules begin whose machines join by token, leave, and take the cordon.
const firstTokenSeed = 2_000_000_001

// epoch is what the hosts' clocks show when a schedule begins.
var epoch = time.Date(2025, 1, 15, 0, 0, 0, 0, time.UTC)

func (w *world) clock() time.Time { return epoch.Add(w.now) }

// token is the truth about one: the keys whose enrolment was confirmed, and whether its revocation was.
type token struct {
	state.Token
	keys    []string
	revoked bool
}

func generateTokens(seed uint64, only invariant) schedule {
	r := rand.New(rand.NewPCG(seed, 0))
	s := schedule{setup: setup{
		nodes: []int{1, 3, 3, 3, 5}[r.IntN(5)], onNode: r.IntN(4) == 0, publishing: r.IntN(2) == 0, access: everyHost,
		upkeep: seed%3 == 0, byToken: true, only: only,
	}}
	s.setup.named = r.IntN(s.setup.nodes + 1)
	if s.setup.onNode {
		s.setup.named = max(s.setup.named, 1)
	}
	add := func(kind *eventKind, limit int) {
		s.events = append(s.events, event{kind, r.IntN(1 << 8), r.IntN(limit)})
	}
	menu := []*eventKind{mend, faults[r.IntN(len(faults))], faults[r.IntN(len(faults))], faults[r.IntN(len(faults))]}
	add(run, 6)
	for range r.IntN(2 * s.setup.nodes) {
		add(joins, 1<<8)
		add(run, 12)
	}
	for range 4 + r.IntN(20) {
		if s.setup.upkeep && r.IntN(3) == 0 {
			add(demands[r.IntN(len(demands))], 1<<8)
		}
		if r.IntN(4) == 0 {
			add(interruptions[r.IntN(len(interruptions))], 1<<8)
		}
		if r.IntN(3) == 0 {
			add(menu[r.IntN(len(menu))], 1<<8)
		}
		add(comingAndGoing[r.IntN(len(comingAndGoing))], 1<<8)
		add(run, []int{2, 8, 20}[r.IntN(3)])
		if seed < firstDamageSeed && seed%5 == 0 && r.IntN(4) == 0 {
			add(disaster, 1<<8)
			add(run, 8)
		}
	}
	return s
}

var comingAndGoing = []*eventKind{
	joins, joins, joins, cordons, cordons, uncordons, reboots, apply,
	onLeader("the user has a host leave", func(w *world, l *node, e event) { w.leave(l, w.victim(event{who: e.n}), false) }),
	onLeader("the user revokes the last token", func(w *world, l *node, _ event) {
		if len(w.tokens) > 0 {
			t := w.tokens[len(w.tokens)-1]
			t.revoked = w.change(l, change.Of(change.RevokeToken(t.Token))) || t.revoked
		}
	}),
	onLeader("a second machine asks for a name that is taken", func(w *world, l *node, e event) {
		h := w.victim(event{who: e.n})
		// Only the leader's own copy is sure to be no newer than what it will observe.
		twin := state.Applicant{Token: w.newToken(1, time.Hour).Token, Name: h.name, Key: "twin", Address: addressOf(h.index, 2)}
		if t := w.beginRound(l); l.loop.round == nil && w.observeAsLeader(t) && slices.Contains(t.o.State.ExpectedHosts(), h.name) {
			if _, _, err := change.Accept(t.o, change.Of(change.Enrol(twin)), false); err == nil {
				w.violate(asAsked, "a second machine is enrolled as %s", h.name)
			}
		}
	}),
}

func (w *world) newToken(uses int, ttl time.Duration) *token {
	w.tokens = append(w.tokens, &token{Token: state.Token{ID: fmt.Sprint("t", len(w.tokens)), Expires: w.clock().Add(ttl), Uses: uses}})
	return w.tokens[len(w.tokens)-1]
}

// joins has a machine run "join", or run it again. The command may be killed before it has written the bundle.
var joins = onLeader("a machine runs join", func(w *world, l *node, e event) {
	if len(w.tokens) == 0 || e.who%4 == 0 {
		w.newToken(1+e.n%3, []time.Duration{20 * time.Second, time.Hour}[e.who/4%2])
	}
	if h := w.spareMachine(l.desired, e.n); h != nil {
		w.joinByToken(l, h, w.tokens[len(w.tokens)-1], e.who%8 == 1)
	}
})

// spareMachine returns one that has no bundle that d lets in, and does not belong to a node that the config names.
func (w *world) spareMachine(d *state.ClusterState, n int) *node {
	for i := range maxHosts - 1 {
		h := w.hosts[1+(n+i)%(maxHosts-1)]
		if e := d.Enrolment(h.name); h.applying != "" || h.issued == nil || e.Gone && e.IssuerGeneration > h.issuerGeneration {
			return h
		}
	}
	return nil
}

func (w *world) joinByToken(l, h *node, t *token, killed bool) {
	if h.applying == "" {
		h.applying = fmt.Sprint("key-", w.newID())
	}
	w.say("    as %s, with %s", h.name, t.ID)
	began, revoked := w.clock(), t.revoked
	who := state.Applicant{Token: t.Token, Name: h.name, Key: h.applying, Address: h.address}
	d, again := w.changeAs(l, change.Of(change.Enrol(who)), false)
	if d == nil {
		return
	}
	if !again {
		t.keys = append(t.keys, h.applying)
		machines := slices.DeleteFunc(d.ExpectedHosts(), func(name string) bool { return name == api.BootstrapName })
		switch {
		case revoked, began.After(t.Expires), len(t.keys) > t.Uses:
			w.violate(tokenTerms, "%s joins with %s, which is revoked, expired or used up", h.name, t.ID)
		case !d.Wants(h.name) && len(machines) > d.Config.Replicas+1, len(d.Config.Nodes) > d.Config.Replicas:
			w.violate(asAsked, "%s joins, which makes %d nodes among %d machines", h.name, len(d.Config.Nodes), len(machines))
		}
	}
	if killed {
		w.say("    and is killed before it has its bundle")
		w.tally["joins killed"]++
		return
	}
	w.tally[map[bool]string{true: "joins as a node", false: "joins as the standby"}[d.Wants(h.name)]]++
	h.install(d)
	h.applying = ""
	w.start(h)
}

func (w *world) leave(l, h *node, mayShrink bool) (accepted bool) {
	w.say("    %s leaves", h.name)
	if w.lock.host == h {
		w.lock = lock{}
	}
	voted := l.data.applied.votes(h.record.MemberID) && l.desired.Wants(h.name) && l.loop.round == nil
	d, again := w.changeAs(l, change.Request{Operations: []change.Operation{change.Leave(h.name)}, Consent: mayShrink}, false)
	if d == nil || again {
		return again
	}
	w.tally["leaves"]++
	if voted && !mayShrink && 2*len(d.Config.Nodes) <= d.Config.Replicas {
		w.violate(quorumKept, "%s leaves only %d of %d nodes", h.name, len(d.Config.Nodes), d.Config.Replicas)
	}
	return true
}

// applyWithoutJoined has the user apply a file that names only the nodes that did not join by token.
func (w *world) applyWithoutJoined(l *node, cfg api.Cluster) {
	before := *l.desired
	joined := func(n api.Node) bool { return before.Enrolment(n.Name).Key != "" }
	nodes := cfg.Nodes
	cfg.Nodes, cfg.Publish.Enabled = slices.DeleteFunc(slices.Clone(nodes), joined), new(!cfg.Publish.On())
	w.say("the user applies a file without the nodes that joined by token")
	if d, _ := w.changeAs(l, change.Of(change.Configure{Cluster: cfg}), true); d != nil && slices.ContainsFunc(nodes, func(n api.Node) bool { return !d.Wants(n.Name) }) {
		w.violate(asAsked, "an apply removes a node that joined by token")
	}
}

// operateMachines does what an autoscaling group would: it finishes the joins that were cut short, and fills each vacancy.
func (w *world) operateMachines(d *version) {
	l := w.leader(0)
	if standby, waits := d.Standby(); waits {
		w.host(standby.Name).destroyed = false
		w.start(w.host(standby.Name))
	}
	if l == nil || !w.idle {
		return
	}
	for _, h := range w.hosts {
		if _, enrolled := d.EnrolledWith(h.applying); enrolled {
			w.joinByToken(l, h, w.newToken(1, time.Hour), false)
			return
		}
		// It lets in none of the hosts that are there now. docs/operate/machines.md lists that as a limit, with this cure.
		if d.Keeps(h.name) && h.up && h != l && !h.knows(l) && w.stranded(h) {
			w.tally["hosts stranded"]++
			if !w.leave(l, h, true) && d.Cordon != nil {
				// The refusal names this cure, and a cordon may last longer than the calm does.
				w.uncordon(l, w.host(d.Cordon.Host))
			}
			return
		}
	}
	if h := w.spareMachine(&d.ClusterState, w.rounds); d.Vacancies() > 0 && h != nil {
		w.joinByToken(l, h, w.newToken(1, time.Hour), false)
	} else if d.Cordon != nil {
		w.uncordon(l, w.host(d.Cordon.Host))
	}
}

// lostBeforeAnyNode reports that the data is gone, and that no node has the bundle with which a restore could run on it.
func (w *world) lostBeforeAnyNode(d *version) bool {
	hasBundle := func(n api.Node) bool { return w.host(n.Name).issued != nil && w.host(n.Name).applying == "" }
	return w.setup.byToken && !w.survives(nil) && !slices.ContainsFunc(d.Config.Nodes, hasBundle)
}

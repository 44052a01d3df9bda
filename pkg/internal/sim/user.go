package main

import (
	"reflect"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// leader returns a host that takes itself for the leader of the real cluster. If two do, n picks.
func (w *world) leader(n int) *node {
	for i := range w.hosts {
		if h := w.hosts[(i+n)%maxHosts]; h.awake() && h.runsLoop() && !w.isRival(h.desired.Cluster) {
			return h
		}
	}
	return nil
}

func (w *world) change(h *node, c change.Request) (confirmed bool) {
	d, _ := w.changeAs(h, c, true)
	return d != nil
}

// changeAs mirrors controller.Loop.Change, and then does what the user is told to: install the new nodes.
// It returns the state that was confirmed, if any, and whether that is the one that was there before.
func (w *world) changeAs(h *node, c change.Request, admin bool) (d *state.ClusterState, unchanged bool) {
	if h.loop.round != nil && w.decide(h) {
		_ = w.act(h)
	}
	if !h.runsLoop() {
		return nil, false
	}
	t := w.beginRound(h)
	if !w.observeAsLeader(t) {
		return nil, false
	}
	to, _, err := change.Accept(t.o, c, admin)
	if err != nil {
		w.say("    refused: %s", err)
		return nil, false
	}
	if t.o.AllHostsHave(to) {
		return &to, true
	}
	t.step, h.loop.round = plan.UpdateState{What: c.Describe(to), To: to}, t
	if w.act(h) != nil {
		return nil, false
	}
	w.tally["changes confirmed"]++
	// An apply that only clears the note of a rollback changes no config.
	if cfg, is := change.Find[change.Configure](c); is && to.Config.ResourceVersion != cfg.ResourceVersion {
		w.checkApply(t.cluster, cfg.ResourceVersion)
	}
	d = new(t.o.NextVersion(to))
	w.enrol(d)
	return d, reflect.DeepEqual(to, t.o.State)
}

// enrol sets up each node that has no bundle that d would let in.
func (w *world) enrol(d *state.ClusterState) {
	for _, n := range d.Config.Nodes {
		if h, e := w.host(n.Name), d.Enrolment(n.Name); e.Key == "" && (h.issued == nil || h.issuerGeneration < e.IssuerGeneration) {
			w.say("%s is installed", h.name)
			h.install(d)
			w.start(h)
		}
	}
}

// apply has the user edit the config that was read, and send it to the host.
func (w *world) apply(h *node, cfg api.Cluster, e event) {
	if w.setup.byToken {
		w.applyWithoutJoined(h, cfg)
		return
	}
	cfg.Nodes = slices.Clone(cfg.Nodes)
	spare := func() api.Node {
		for i := 0; ; i++ {
			s := w.hosts[1+(e.n/8+i)%(maxHosts-1)]
			if _, listed := cfg.Node(s.name); !listed {
				return api.Node{Name: s.name, Address: s.address}
			}
		}
	}
	// A node that is down is the likeliest to be given up.
	victim := func() int {
		if i := slices.IndexFunc(cfg.Nodes, func(n api.Node) bool { return !w.host(n.Name).up }); i >= 0 && e.who%2 == 0 {
			return i
		}
		return e.who / 2 % len(cfg.Nodes)
	}
	resize := func(size int) {
		for len(cfg.Nodes) < size {
			cfg.Nodes = append(cfg.Nodes, spare())
		}
		for len(cfg.Nodes) > size {
			i := victim()
			cfg.Nodes = slices.Delete(cfg.Nodes, i, i+1)
		}
	}
	switch e.n % 8 {
	case 0, 1, 2:
		resize(1 + 2*(e.n%8))
	case 3, 4, 5:
		cfg.Nodes[victim()] = spare()
	case 6:
		cfg.Publish.Enabled = new(!cfg.Publish.On())
	case 7:
		// One node at most is ever away from its first address, as Accept asks of each change.
		if i := victim(); cfg.Nodes[i].Name == hostNames[2] {
			cfg.Nodes[i].Address = addressOf(2, 1)
		}
	}
	if w.transcript != nil {
		var nodes []string
		for _, n := range cfg.Nodes {
			nodes = append(nodes, n.Name+"="+n.Address.String())
		}
		w.say("the user applies to version %d: %s; publishing: %t", cfg.ResourceVersion, strings.Join(nodes, " "), cfg.Publish.On())
	}
	w.change(h, change.Of(change.Configure{Cluster: cfg}))
}

func (w *world) release(h *node) {
	w.say("the user releases the hand-over")
	w.change(h, change.Of(change.Release{}))
}

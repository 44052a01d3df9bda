package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// endpointSet is what should be published now.
func (o Observation) endpointSet() *state.EndpointSet {
	var r state.EndpointSet
	leaving, _ := o.nextToRemove()
	for _, s := range o.Voters() {
		if /* guard: serves */ s.Serving() && s.ID != leaving.ID {
			r.Serving = append(r.Serving, s.Member)
		}
		if s.Name == api.BootstrapName {
			r.Bootstrap = s.Address
		} else {
			r.Nodes = append(r.Nodes, s.Member)
		}
	}
	return &r
}

// publisher picks the one host that writes to the Kubernetes API. It keeps the current one, and otherwise prefers a
// node, because nodes outlast the bootstrap host.
func (o Observation) publisher() (string, state.Publisher, bool) {
	able := slices.DeleteFunc(slices.Clone(o.Hosts), func(h Host) bool {
		if !o.ours(h) || !h.Report.Publisher.Ready {
			return true
		}
		// A removed node may finish its current assignment, but gets no new one.
		if h.Report.Publisher.Assigned == nil && o.departed(h.Name) {
			return true
		}
		if h.Report.Phase != state.Stopping {
			return false
		}
		// A host that stops a removed member stays up, and may have that removal to publish.
		_, member := o.MemberOn(h.Name)
		return member
	})
	if len(able) == 0 {
		return "", state.Publisher{}, false
	}
	rank := func(h Host) int {
		switch {
		case h.Report.Publisher.Assigned != nil:
			return 0
		case o.State.Wants(h.Name):
			return 1
		}
		return 2
	}
	h := slices.MinFunc(able, func(a, b Host) int { return cmp.Compare(rank(a), rank(b)) })
	return h.Name, h.Report.Publisher, true
}

// otherPublisher returns a host that still publishes although another one should. The two would overwrite each other.
func (o Observation) otherPublisher() (string, bool) {
	name, _, able := o.publisher()
	for _, h := range o.Hosts {
		if /* guard: one-publisher */ able && h.Name != name && o.ours(h) && h.Report.Publisher.Assigned != nil {
			return h.Name, true
		}
	}
	return "", false
}

func publish(o Observation) []Step {
	if !o.State.Config.Publish.On() {
		return nil
	}
	if other, ok := o.otherPublisher(); ok {
		return []Step{Publish{Host: other}}
	}
	name, p, able := o.publisher()
	// If no member serves, the last addresses are the best guess, so the Endpoints are never emptied.
	if want := o.endpointSet(); able && /* guard: not-empty */ len(want.Serving) > 0 && !want.Equal(p.Assigned) {
		return []Step{Publish{Host: name, Endpoints: want}}
	}
	if c := o.publishedCondition(); c.Status != api.True && (able || !o.State.Installed) {
		return []Step{Wait{c.Message}}
	}
	return nil
}

func (o Observation) awaitsFirstPublication() bool {
	return o.State.Config.Publish.On() && !o.State.Published
}

// publicationPending reports whether a working publisher has yet to write the current endpoints. What it has written
// does not count while another publisher may overwrite it.
func (o Observation) publicationPending() bool {
	_, p, able := o.publisher()
	_, contested := o.otherPublisher()
	return o.State.Config.Publish.On() && able && p.Problem == "" && (contested || !o.endpointSet().Equal(p.Published))
}

// mayBeListed reports whether the Endpoints could still send clients to the member. The bootstrap member counts as
// listed until proven otherwise. A node does not, or an unavailable Kubernetes API would block repairs.
func (o Observation) mayBeListed(s MemberState) bool {
	_, p, _ := o.publisher()
	_, contested := o.otherPublisher()
	if !o.State.Config.Publish.On() || /* guard: other-publisher */ !contested && p.Published != nil && !p.Published.Lists(s.ID) {
		return false
	}
	return /* guard: bootstrap-listed */ s.Name == api.BootstrapName || o.publicationPending()
}

func (o Observation) publishedCondition() api.Condition {
	cfg := o.State.Config.Publish
	c := api.Condition{Type: api.ConditionPublished, Status: api.False}
	name, p, able := o.publisher()
	switch {
	case !cfg.On():
		c.Reason, c.Message = api.ReasonDisabled, "publishing is off"
	case !able:
		c.Reason, c.Message = "NoAPIAccess", "no host can use the Kubernetes API"+o.accessProblems()
		if o.State.Published {
			c.Status = api.Unknown
		}
	case p.Problem != "":
		c.Reason, c.Message = "Failing", name+" cannot publish: "+p.Problem
	case o.publicationPending():
		c.Reason, c.Message = "Updating", name+" is updating the Endpoints"
	default:
		c.Status, c.Reason = api.True, "InSync"
		c.Message = cfg.Namespace + "/" + cfg.Name + " lists " + names(p.Published.Serving)
	}
	return c
}

// accessProblems gives each distinct problem once, with the hosts that have it.
func (o Observation) accessProblems() string {
	var problems []string
	hosts := map[string][]string{}
	for _, h := range o.Hosts {
		if o.ours(h) && h.Report.Publisher.Problem != "" {
			problem := h.Report.Publisher.Problem
			if hosts[problem] = append(hosts[problem], h.Name); len(hosts[problem]) == 1 {
				problems = append(problems, problem)
			}
		}
	}
	var b strings.Builder
	for _, problem := range problems {
		b.WriteString(" (" + strings.Join(hosts[problem], ", ") + ": " + problem + ")")
	}
	return b.String()
}

package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// EndpointSet is what should be published now.
func EndpointSet(o Observation) *state.EndpointSet {
	var r state.EndpointSet
	leaving, _ := NextToRemove(o)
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

// ChoosePublisher picks the one host that writes to the Kubernetes API. It keeps the current one, and otherwise prefers a
// node, because nodes outlast the bootstrap host.
func ChoosePublisher(o Observation) (string, state.Publisher, bool) {
	able := slices.DeleteFunc(slices.Clone(o.Hosts), func(h Host) bool {
		if !o.Ours(h) || !h.Report.Publisher.Ready {
			return true
		}
		// A removed node may finish its current assignment, but gets no new one.
		if h.Report.Publisher.Assigned == nil && Departed(o, h.Name) {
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

// OtherPublisher returns a host that still publishes although another one should. The two would overwrite each other.
func OtherPublisher(o Observation) (string, bool) {
	name, _, able := ChoosePublisher(o)
	for _, h := range o.Hosts {
		if /* guard: one-publisher */ able && h.Name != name && o.Ours(h) && h.Report.Publisher.Assigned != nil {
			return h.Name, true
		}
	}
	return "", false
}

// AwaitsFirstPublication reports whether publishing is on, and the Endpoints have never existed.
func AwaitsFirstPublication(o Observation) bool {
	return o.State.Config.Publish.On() && !o.State.Published
}

// PublicationPending reports whether a working publisher has yet to write the current endpoints. What it has written
// does not count while another publisher may overwrite it.
func PublicationPending(o Observation) bool {
	_, p, able := ChoosePublisher(o)
	_, contested := OtherPublisher(o)
	return o.State.Config.Publish.On() && able && p.Problem == "" && (contested || !EndpointSet(o).Equal(p.Published))
}

// MayBeListed reports whether the Endpoints could still send clients to the member. The bootstrap member counts as
// isListed until proven otherwise. A node does not, or an unavailable Kubernetes API would block repairs.
func MayBeListed(o Observation, s MemberState) bool {
	_, p, _ := ChoosePublisher(o)
	_, contested := OtherPublisher(o)
	if !o.State.Config.Publish.On() || /* guard: other-publisher */ !contested && p.Published != nil && !p.Published.Lists(s.ID) {
		return false
	}
	return /* guard: bootstrap-listed */ s.Name == api.BootstrapName || PublicationPending(o)
}

// Published is the condition of that name.
func Published(o Observation) Aspect {
	cfg := o.State.Config.Publish
	name, p, able := ChoosePublisher(o)
	switch {
	case !cfg.On():
		return Sound(api.False, api.ReasonDisabled, "publishing is off")
	case !able && o.State.Published:
		return Sound(api.Unknown, "NoAPIAccess", "no host can use the Kubernetes API%s", accessProblems(o))
	case !able:
		return Troubled(api.False, "NoAPIAccess", problem.NoAPIAccess.New("no host can use the Kubernetes API%s", accessProblems(o)).Brief())
	case p.Problem != "" && p.Forbidden:
		return Troubled(api.False, "Failing", problem.PublishForbidden.On(name, "%s cannot publish: %s", name, p.Problem))
	case p.Problem != "":
		return Troubled(api.False, "Failing", problem.PublishFailing.On(name, "%s cannot publish: %s", name, p.Problem).Brief())
	case PublicationPending(o):
		return Sound(api.False, "Updating", "%s is updating the Endpoints", name)
	}
	return Sound(api.True, "InSync", "%s/%s lists %s", cfg.Namespace, cfg.Name, MemberNames(p.Published.Serving))
}

// accessProblems gives each distinct problem once, with the hosts that have it.
func accessProblems(o Observation) string {
	var problems []string
	hosts := map[string][]string{}
	for _, h := range o.Hosts {
		if o.Ours(h) && h.Report.Publisher.Problem != "" {
			why := h.Report.Publisher.Problem
			if h.Report.Publisher.Forbidden {
				why = problem.PublishForbidden.New("%s", why).Error()
			}
			if len(hosts[why]) == 0 {
				problems = append(problems, why)
			}
			hosts[why] = append(hosts[why], h.Name)
		}
	}
	var b strings.Builder
	for _, why := range problems {
		b.WriteString(" (" + strings.Join(hosts[why], ", ") + ": " + why + ")")
	}
	return b.String()
}

// MemberNames returns the names as one text.
func MemberNames(members []state.Member) string {
	list := make([]string, len(members))
	for i, m := range members {
		list[i] = m.Name
	}
	return strings.Join(list, ", ")
}

// NextToRemove returns the next voter to remove: the bootstrap member, or a node that is no longer in the config. It
// returns none until every node serves, so a replacement is always added first, and none while it may hold the right data.
func NextToRemove(o Observation) (MemberState, bool) {
	if /* guard: add-first */ !o.NodesServing() || o.InDispute() {
		return MemberState{}, false
	}
	leaving := func(s MemberState) bool {
		if s.Name == api.BootstrapName {
			return /* guard: hand-over-held */ !o.State.AwaitsRelease() && /* guard: all-joined */ o.State.Vacancies() == 0 && !AwaitsFirstPublication(o)
		}
		return !s.Learner && !o.State.Wants(s.Name)
	}
	// Finish with a member that is already drained, or it would block the others.
	if s, ok := o.FindMember(func(s MemberState) bool { return leaving(s) && s.Drained() }); ok {
		return s, true
	}
	return o.FindMember(leaving)
}

package change

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// withTokenChange registers or revokes a token.
func withTokenChange(o view.Observation, c state.Change, admin bool) (state.ClusterState, error) {
	d := o.State
	switch {
	case !admin:
		return d, fail.Denied.Errorf("tokens are made and revoked with the admin bundle; point --assets at it")
	case d.Config.Replicas == 0:
		return d, state.ErrNoReplicas
	case c.AddToken != nil:
		return d.WithToken(d.Token(*c.AddToken), o.Now()), nil
	}
	t := d.Token(*c.RevokeToken)
	t.Revoked = true
	return d.WithToken(t, o.Now()), nil
}

// withApplicant enrols a machine as a node, or as the standby if every place is taken.
func withApplicant(o view.Observation, a state.Applicant) (state.ClusterState, error) {
	d := o.State
	if err := d.CheckApplicant(a, o.Now()); err != nil {
		return d, err
	}
	if e, again := d.EnrolledWith(a.Key); again && e.Name == a.Name {
		return d, nil
	} else if again {
		return d, fail.Unsafe.Errorf("this machine has joined as %s; run join with that name", e.Name)
	}
	machines := slices.DeleteFunc(d.ExpectedHosts(), func(name string) bool { return name == api.BootstrapName })
	for _, name := range d.ExpectedHosts() {
		if /* guard: name-taken */ strings.EqualFold(name, a.Name) {
			return d, fail.Unsafe.Errorf(`the name %s is taken; choose another with --name, or if that machine is gone, run "etcdpivot leave %[1]s" first`, name)
		}
		if slices.Contains(d.Addresses(name), a.Address) {
			return d, fail.Unsafe.Errorf(`%s is the address of %s; if that machine is gone, run "etcdpivot leave %[2]s" first`, a.Address, name)
		}
	}
	if d.Vacancies() == 0 && /* guard: one-standby */ len(machines) > d.Config.Replicas {
		return d, fail.Unsafe.Errorf(`there is no place: replicas is %d, one more machine may wait, and %s have joined; run "etcdpivot leave" for one of them first`,
			d.Config.Replicas, strings.Join(machines, ", "))
	}
	e := d.Enrolment(a.Name)
	e.Address, e.Key, e.Standby, e.Gone = a.Address, a.Key, true, false
	if err := checkAsNode(d, e); err != nil {
		return d, err
	}
	t := d.Token(a.Token)
	t.Used++
	return d.WithEnrolment(e).WithToken(t, o.Now()).WithVacancyFilled(), nil
}

// checkAsNode refuses a name or an address that the config could not hold, now or when a place is free.
func checkAsNode(d state.ClusterState, e state.Enrolment) error {
	d.Config.Nodes, d.Config.MachineNetworks = d.Config.Nodes[:min(len(d.Config.Nodes), d.Config.Replicas-1)], nil
	cfg := d.ConfigWith(e)
	ours := fmt.Sprintf("nodes[%d].", len(cfg.Nodes)-1)
	for _, p := range cfg.Validate() {
		if field, is := strings.CutPrefix(p.Field, ours); is {
			return fail.Invalid.Errorf("this machine's %s: %s", field, p.Message)
		}
	}
	return nil
}

// withoutHost takes a host's place from it, and gives that to the standby. The ordinary rules then change the membership.
func withoutHost(o view.Observation, name string, mayShrink bool) (state.ClusterState, error) {
	d := o.State
	switch {
	case name == api.BootstrapName:
		return d, fail.Invalid.Errorf(`%s leaves by itself; "etcdpivot status" says what it waits for`, name)
	case !slices.ContainsFunc(d.Hosts, func(e state.Enrolment) bool { return e.Name == name }):
		return d, errNoSuchHost(o, name)
	case !d.Keeps(name):
		return d, nil
	case d.Config.Replicas == 0:
		return d, state.ErrNoReplicas
	}
	e, cfg := d.Enrolment(name), d.Config
	e.Standby = false
	cfg.Nodes = slices.DeleteFunc(slices.Clone(cfg.Nodes), func(n api.Node) bool { return n.Name == name })
	d = d.WithEnrolment(e).WithConfigIfChanged(cfg).WithVacancyFilled()
	s, member := o.MemberOn(name)
	switch left := len(d.Config.Nodes); {
	case !member || s.Learner:
	case left == 0:
		return d, fail.Unsafe.Errorf("%s is the last node; let another machine join first", name)
	case /* guard: leave-majority */ left < quorum.Majority(cfg.Replicas) && !mayShrink:
		return d, fail.Unsafe.Errorf("without %s, only %d of %d nodes would be left; let another machine join first, or pass --yes if you are about to lower replicas", name, left, cfg.Replicas)
	}
	return d, nil
}

func errNoSuchHost(o view.Observation, name string) error {
	return fail.Invalid.Errorf("%q is no host of this cluster; name one of %s", name, strings.Join(o.State.ExpectedHosts(), ", "))
}

// withJoinedNodes adds to an applied config the nodes that joined by token, since its author cannot know them.
func withJoinedNodes(o view.Observation, cfg api.Cluster) (api.Cluster, error) {
	var kept []string
	for _, e := range o.State.Hosts {
		if e.Key == "" || !o.State.Keeps(e.Name) {
			continue
		}
		if cfg.Replicas == 0 {
			return cfg, fail.Unsafe.Errorf(`replicas: is missing, but %s joined by token; keep replicas, or first have that node leave or give it a bundle with --reissue`, e.Name)
		}
		node, isNode := o.State.Config.Node(e.Name)
		if _, listed := cfg.Node(e.Name); isNode && /* guard: keep-joined */ !listed {
			cfg.Nodes, kept = append(slices.Clip(cfg.Nodes), node), append(kept, e.Name)
		}
	}
	if len(kept) > 0 && len(cfg.Nodes) > cfg.Replicas {
		return cfg, fail.Unsafe.Errorf(`nodes: with %s, which joined by token, there are %d for %d replicas; apply removes no such node, so run "etcdpivot leave" first, or list fewer`,
			strings.Join(kept, ", "), len(cfg.Nodes), cfg.Replicas)
	}
	// The order is the running config's, so that applying the same file again changes nothing.
	if len(kept) > 0 {
		position := func(n api.Node) int {
			return slices.IndexFunc(o.State.Config.Nodes, func(old api.Node) bool { return old.Name == n.Name })
		}
		slices.SortStableFunc(cfg.Nodes, func(a, b api.Node) int { return position(a) - position(b) })
	}
	return cfg, nil
}

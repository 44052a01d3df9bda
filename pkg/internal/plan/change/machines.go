package change

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() { register[Leave]("leave") }

// Enrol lets a machine in as a node, or as the standby if every place is taken. It is not registered, and so cannot be
// sent: the leader's agent makes it from the caller's certificate.
type Enrol state.Applicant

func (Enrol) scope() scope { return recorded }
func (a Enrol) describe(state.ClusterState) string {
	return fmt.Sprintf("%s has joined from %s with the token %s", a.Name, a.Address, a.Token.ID)
}
func (a Enrol) apply(d *draft) error {
	to, now := d.to, d.o.Now()
	if err := to.CheckApplicant(state.Applicant(a), now); err != nil {
		return err
	}
	if e, again := to.EnrolledWith(a.Key); again && e.Name == a.Name {
		return nil
	} else if again {
		return problem.JoinedAlready.New("this machine has joined as %s", e.Name)
	}
	for _, name := range to.ExpectedHosts() {
		if /* guard: name-taken */ strings.EqualFold(name, a.Name) {
			return problem.NameTaken.On(name, "the name %s is taken", name)
		}
		if slices.Contains(to.Addresses(name), a.Address) {
			return problem.AddressTaken.On(name, "%s is the address of %s", a.Address, name)
		}
	}
	machines := slices.DeleteFunc(to.ExpectedHosts(), func(name string) bool { return name == api.BootstrapName })
	if to.Vacancies() == 0 && /* guard: one-standby */ len(machines) > to.Config.Replicas {
		return problem.NoPlace.New("there is no place: replicas is %d, one more machine may wait, and %s have joined",
			to.Config.Replicas, strings.Join(machines, ", "))
	}
	e := to.Enrolment(a.Name)
	e.Address, e.Key, e.Standby, e.Gone = a.Address, a.Key, true, false
	if err := checkAsNode(to, e); err != nil {
		return err
	}
	t := to.Token(a.Token)
	t.Used++
	d.to = to.WithEnrolment(e).WithToken(t, now).WithVacancyFilled()
	return nil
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

// Leave takes the named host's place from it, and gives that to the standby. The rules then change the membership.
type Leave string

func (Leave) scope() scope                            { return planned }
func (host Leave) describe(state.ClusterState) string { return string(host) + " leaves" }
func (host Leave) apply(d *draft) error {
	name := string(host)
	switch {
	case name == api.BootstrapName:
		return problem.BootstrapLeaves.New("%s leaves by itself", name)
	case !slices.ContainsFunc(d.to.Hosts, func(e state.Enrolment) bool { return e.Name == name }):
		return d.errNoSuchHost(name)
	case !d.to.Keeps(name):
		return nil
	case d.to.Config.Replicas == 0:
		return state.ErrNoReplicas
	}
	e, cfg := d.to.Enrolment(name), d.to.Config
	e.Standby = false
	cfg.Nodes = slices.DeleteFunc(slices.Clone(cfg.Nodes), func(n api.Node) bool { return n.Name == name })
	d.to = d.to.WithEnrolment(e).WithConfigIfChanged(cfg).WithVacancyFilled()
	s, member := d.o.MemberOn(name)
	switch left := len(d.to.Config.Nodes); {
	case !member || s.Learner:
	case left == 0:
		return fail.Unsafe.Errorf("%s is the last node; let another machine join first", name)
	case /* guard: leave-majority */ left < quorum.Majority(cfg.Replicas) && !d.consent:
		return problem.TooFewNodes.New("without %s, only %d of %d nodes would be left", name, left, cfg.Replicas)
	}
	return nil
}

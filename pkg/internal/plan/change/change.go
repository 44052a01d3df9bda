// Package change is what a user can ask of a running cluster. Each operation is a type, with its checks, its effect
// on the cluster state and its line in the history. A new operation needs one file here, and a command that sends it.
package change

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Operation is one thing that a user asks for. It must be safe to repeat, because a reply may be lost.
type Operation interface {
	scope() scope
	// apply changes the draft's state, or refuses the operation.
	apply(d *draft) error
	// describe returns a clause that follows "record that" in the history.
	describe(to state.ClusterState) string
}

// scope says how far an operation reaches, and so what is checked beside its own conditions.
type scope int

const (
	// recorded takes no member away, so a majority that can store the state is enough.
	recorded scope = iota
	// planned may lead to steps, so it is accepted only if the forecast shows that they can all be taken.
	planned
	// migrating begins or cancels an ejection. Nothing else is accepted while members may be stock etcd.
	migrating
)

// draft is a request while it is being judged.
type draft struct {
	// o is the cluster as it is, and to is its state with the operations so far.
	o  view.Observation
	to state.ClusterState
	// admin means that the request came with the admin bundle, and consent that the user has accepted its cost.
	admin, consent bool
	// seeksRoom is set by an operation that can lift a NOSPACE alarm.
	seeksRoom bool
}

func (d *draft) requireAdmin(what string) error {
	if d.admin {
		return nil
	}
	return problem.NeedsAdmin.New("%s requires the admin bundle", what)
}

func (d *draft) errNoSuchHost(name string) error {
	return fail.Invalid.Errorf("%q is no host of this cluster; name one of %s", name, strings.Join(d.o.State.ExpectedHosts(), ", "))
}

// refuseForNow is for a refusal that rests on the members' health. While anything is under way that passes by itself,
// the refusal is not final, and a command that has time asks again.
func (d *draft) refuseForNow(why error) error {
	if view.Unsettled(d.o) {
		return fail.Locked.Wrap(why)
	}
	return fail.Unsafe.Wrap(why)
}

// Accept returns the cluster state that the request leads to and the steps that will follow, or refuses it.
func Accept(o view.Observation, r Request, admin bool) (state.ClusterState, []plan.Step, error) {
	d := &draft{o: o, to: o.State, admin: admin, consent: r.Consent}
	steps, err := d.judge(r)
	// A planned restart is over in a moment, so even a command without a timeout should ask again.
	restarting := func(s view.MemberState) bool { return o.Returning(s) && !s.Healthy && !s.Busy() }
	if (fail.Unsafe.Is(err) || fail.Locked.Is(err) && r.scope() != recorded) && o.Count(restarting) > 0 {
		err = fail.NotYet.Wrap(err)
	}
	return d.to, steps, err
}

func (d *draft) judge(r Request) ([]plan.Step, error) {
	if d.o.State.Migration != nil && r.scope() != migrating {
		return nil, fail.Unsafe.Errorf("nothing can be changed during an adoption or an ejection; finish it first (%s)", plan.Next(d.o))
	}
	for _, op := range r.Operations {
		if err := op.apply(d); err != nil {
			return nil, err
		}
	}
	switch r.scope() {
	case recorded:
		return nil, fail.NotYet.Wrap(plan.RiskOfUpdatingState(d.o))
	case planned:
		return d.forecast()
	}
	return nil, nil
}

func (d *draft) forecast() ([]plan.Step, error) {
	if risk := plan.Risk(d.o, plan.UpdateState{}); risk != nil {
		return nil, fail.NotYet.Wrap(risk)
	}
	if risk := plan.RiskOfRaisingLevel(d.o, d.to); risk != nil {
		return nil, d.refuseForNow(risk)
	}
	steps, err := plan.Forecast(d.o, d.to)
	if err == nil {
		return d.withConsent(steps)
	}
	if d.to.Cordon != nil {
		err = fmt.Errorf("%w; %w", err, view.CordonProblem(*d.to.Cordon))
	}
	return nil, d.refuseForNow(fmt.Errorf("the change could not be completed safely: %w", err))
}

// withConsent refuses a change that is meant to clear NOSPACE but would only wait, unless the operator accepts a
// service pause. Consent is kept even if the forecast needs none: the forecast assumes that every step works, but
// publishing fails under NOSPACE.
func (d *draft) withConsent(steps []plan.Step) ([]plan.Step, error) {
	if !d.o.Alarmed(state.NoSpace) || !d.seeksRoom || d.to.MayPause {
		return steps, nil
	}
	consenting := d.to
	consenting.MayPause = true
	further, _ := plan.Forecast(d.o, consenting)
	if d.consent {
		d.to = consenting
		return further, nil
	}
	lifts := slices.ContainsFunc(steps, func(step plan.Step) bool {
		_, is := step.(plan.Disarm)
		return is
	})
	if i := slices.IndexFunc(further, plan.LacksVoter); i >= 0 && !lifts {
		return nil, problem.WouldPause.New("nothing was changed: with %s, NOSPACE can be lifted only by steps such as %q", view.Votes(d.o), further[i])
	}
	return steps, nil
}

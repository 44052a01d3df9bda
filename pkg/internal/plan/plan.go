// Package plan decides the next step from an observation of the cluster. It has no I/O, clock or goroutines, so the
// controller, status, dry runs and the simulator all call the same functions.
package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// A rule proposes steps, the most urgent first, or says what it is waiting for. It need not check the quorum: Next
// passes every proposal through Risk.
type rule func(view.Observation) []Step

var rules = []rule{
	shareState,
	RecordDifferences,
	replaceOutvoted,
	removeDead,
	followAddresses,
	addLearners,
	startLearners,
	promoteLearners,
	publish,
	keepCordon,
	removeLeaving,
	recordFacts,
	finishRollout,
	compact,
	disarm,
	maintain,
	finishDefrag,
	beginTimeline,
	backUp,
	drill,
	raiseLevel,
	retireCredentials,
	AwaitNodes,
}

// Next returns the first step that is due and safe, or a Wait with every reason why none is.
// A step that has just failed is passed over, so that one bad host cannot block the rest.
func Next(o view.Observation) Step {
	if !o.Quorum {
		return Wait{view.WhyNoQuorum(o)}
	}
	o = o.Cached()
	active := rules
	if /* guard: migration-rules */ o.State.Migration != nil {
		active = migrationRules
	}
	var all reasons
	for _, propose := range active {
		for _, step := range propose(o) {
			why := whyBlocked(o, step)
			if why == nil {
				return step
			}
			all = all.with(why)
		}
	}
	if len(all) == 0 {
		return Wait{}
	}
	return Wait{all}
}

func whyBlocked(o view.Observation, step Step) error {
	if wait, ok := step.(Wait); ok {
		return wait.Why
	}
	if risk := Risk(o, step); risk != nil {
		return risk
	}
	leader, _ := o.MemberByID(o.Leader)
	if leader.Host.Report != nil {
		for _, f := range leader.Host.Report.Failures {
			if f.Step == step.String() {
				return fmt.Errorf("%s: %s", f.Step, f.Why)
			}
		}
	}
	return nil
}

// reasons are why no step can be taken.
type reasons []error

// with leaves out a reason that has been given. "cp-2 cannot be taken out of service while cp-3 is starting" has said
// that cp-3 is starting.
func (r reasons) with(why error) reasons {
	p, bare := why.(problem.Problem) //nolint:errorlint // A reason that wraps a problem says more than that problem.
	repeats := func(given error) bool { return given.Error() == why.Error() }
	if bare && slices.ContainsFunc(problem.In(r), p.Same) || slices.ContainsFunc(r, repeats) {
		return r
	}
	return append(r, why)
}

func (r reasons) Unwrap() []error { return r }

func (r reasons) Error() string {
	texts := make([]string, len(r))
	for i, reason := range r {
		texts[i] = reason.Error()
	}
	return strings.Join(texts, "; ")
}

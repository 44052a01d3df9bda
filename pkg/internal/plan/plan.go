// Package plan decides the next step from an observation of the cluster. It has no I/O, clock or goroutines, so the
// controller, status, dry runs and the simulator all call the same functions.
package plan

import (
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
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
	var reasons []string
	for _, propose := range active {
		for _, step := range propose(o) {
			why := whyBlocked(o, step)
			if why == "" {
				return step
			}
			// "cp-2 cannot be taken out of service while cp-3 is starting" has said that cp-3 is starting.
			if !slices.ContainsFunc(reasons, func(given string) bool { return strings.HasSuffix(" "+given, " "+why) }) {
				reasons = append(reasons, why)
			}
		}
	}
	return Wait{strings.Join(reasons, "; ")}
}

func whyBlocked(o view.Observation, step Step) string {
	if wait, ok := step.(Wait); ok {
		return wait.Why
	}
	if risk := Risk(o, step); risk != nil {
		return risk.Error()
	}
	leader, _ := o.MemberByID(o.Leader)
	if leader.Host.Report != nil {
		for _, f := range leader.Host.Report.Failures {
			if f.Step == step.String() {
				return f.Step + ": " + f.Why
			}
		}
	}
	return ""
}

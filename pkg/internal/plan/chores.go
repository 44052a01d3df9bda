package plan

import (
	"cmp"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/timing"
)

// A chore takes one member out of service for a moment.
type chore struct {
	// first, if set, must come while the member still serves.
	first Step
	step  Step
	// parked means that first may take a person, so the other kinds of chore do not wait for it.
	parked bool
}

// chores are in order of precedence: a new pod starts with the new settings, and a new quota may spare a defragmentation.
var chores = []func(Observation, Seat) chore{podChore, settingsChore, defragChore}

// doChores goes member by member, the leader last. It does not pass over one that
// is held up, so that a change that harms a member reaches no second one.
func doChores(o Observation) []Step {
	// A leaver waits for the Endpoints to change, which nobody can write under NOSPACE.
	full := o.alarmed(NoSpace)
	if _, leaving := o.leaver(); leaving && !full {
		return nil
	}
	turn := func(s Seat) int {
		switch {
		case s.ID == o.Leader:
			return 2
		case s.drained():
			return 0
		}
		return 1
	}
	seats := slices.SortedStableFunc(slices.Values(o.seatsWhere(o.awaited)), func(a, b Seat) int { return cmp.Compare(turn(a), turn(b)) })
	var steps []Step
	for _, due := range chores {
		i := slices.IndexFunc(seats, func(s Seat) bool { return due(o, s).step != nil })
		if i < 0 {
			continue
		}
		c := due(o, seats[i])
		if steps = append(steps, o.begin(c, seats[i])...); c.first == nil || !c.parked && !full {
			break
		}
	}
	return steps
}

// withConfig holds back a chore that the host takes from its own copy of the config: from an old one it would be done again and again.
func (o Observation) withConfig(c chore, s Seat) chore {
	if o.Desired.Newer(s.Host.Report.InForce()) {
		c.first, c.parked = Wait{s.Name + " has yet to get the config"}, true
	}
	return c
}

func (o Observation) begin(c chore, s Seat) []Step {
	if !s.Healthy || s.busy() {
		return waitf("%s", o.describe(s.Host))
	}
	// Risk would refuse the chore itself, but only after the member had been drained for nothing.
	if risk := o.riskOfPausing(s); risk != nil {
		return waitf("%v", risk)
	}
	switch {
	case c.first != nil:
		return []Step{c.first}
	case o.alone(s):
		return []Step{c.step}
	}
	return o.stepAside(s, c.step)
}

// alone reports whether the member has nobody to send its clients to.
func (o Observation) alone(s Seat) bool { return !s.Learner && len(o.Voters()) == 1 }

// pause says whether service stops while the member is out of it.
func (o Observation) pause(s Seat) Pause {
	switch {
	case o.alone(s):
		return OnlyVoter
	case !s.Learner && o.tally().spare() < 1:
		return NoVoterToSpare
	}
	return NoPause
}

// busy reports a chore that is under way.
func (s Seat) busy() bool {
	return s.State != nil && (s.State.Store.Defrag.Running || s.Host.Report.Pod.Switching)
}

// Settings are what etcd reads only as it starts.
type Settings struct {
	Quota  api.Size   `json:"quota"`
	Timing api.Timing `json:"timing"`
}

// Settings returns those that the config asks for.
func (d Desired) Settings() Settings { return Settings{d.Config.Storage.Quota, d.Config.Etcd.Timing} }

// Timing returns the limits that follow from the config's etcd.timing.
func (d Desired) Timing() timing.Profile { return timing.Of(d.Config.Etcd.Timing) }

func (o Observation) outdatedSettings(s Seat) bool {
	return s.State != nil && s.State.Settings != (Settings{}) && s.State.Settings != o.Desired.Settings()
}

func settingsChore(o Observation, s Seat) chore {
	if !o.outdatedSettings(s) {
		return chore{}
	}
	return o.withConfig(chore{step: Restart{s.target(), o.pause(s)}}, s)
}

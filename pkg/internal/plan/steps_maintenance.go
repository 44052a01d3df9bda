package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Pause says why a step pauses service. It is appended to the step's description.
type Pause string

// The values of Pause.
const (
	NoPause        Pause = ""
	OnlyVoter      Pause = ", which pauses service, since it is the only voter"
	NoVoterToSpare Pause = ", which pauses service, since the other voters are no quorum"
)

// Interruption is a step that takes a member out of service and brings it back. A step becomes one by embedding Target and Pause.
type Interruption interface {
	MemberStep
	pause() Pause
}

func (p Pause) pause() Pause { return p }

// Compact drops the history before a revision, on every member.
type Compact struct{ Revision int64 }

func (s Compact) String() string            { return fmt.Sprintf("compact to revision %d", s.Revision) }
func (Compact) Kind() string                { return "Compact" }
func (Compact) risk(view.Observation) error { return nil }
func (s Compact) predict(o *view.Observation) {
	for _, m := range o.MembersWhere(func(m view.MemberState) bool { return m.Report != nil }) {
		o.Update(m.Name, func(r *state.Report) { r.Member.Store.Compacted, r.Member.Store.CompactedAgo = s.Revision, 0 })
	}
}

// Disarm lifts an alarm.
type Disarm struct{ Alarm state.Alarm }

func (s Disarm) String() string {
	return fmt.Sprintf("lift the %s alarm of member %s", s.Alarm.Kind, s.Alarm.Member)
}
func (Disarm) Kind() string                    { return "Disarm" }
func (s Disarm) risk(o view.Observation) error { return riskOfDisarming(o, s.Alarm) }
func (s Disarm) predict(o *view.Observation) {
	leader, _ := o.MemberByID(o.Leader)
	o.Update(leader.Name, func(r *state.Report) {
		r.Member.Store.Alarms = slices.DeleteFunc(slices.Clone(r.Member.Store.Alarms), func(a state.Alarm) bool { return a == s.Alarm })
	})
}

// Defragment has a member give its free space back. Serial is that of the request, if there is one.
type Defragment struct {
	Target
	Serial uint64
	Pause
}

func (s Defragment) String() string                { return "defragment " + s.Host + string(s.Pause) }
func (Defragment) Kind() string                    { return "Defragment" }
func (s Defragment) risk(o view.Observation) error { return riskOfInterrupting(o, s.Target) }
func (s Defragment) predict(o *view.Observation) {
	backInService(*o, s.Host, func(r *state.Report) {
		r.Member.Size, r.Member.Store.Defrag = r.Member.InUse, state.DefragState{Served: s.Serial, DoneUnderAlarm: true, DoneRecently: true}
	})
}

// Restart has an agent start its member again, with the config's settings.
type Restart struct {
	Target
	Pause
}

func (s Restart) String() string {
	return "restart " + s.Host + " with the new settings" + string(s.Pause)
}
func (Restart) Kind() string                    { return "Restart" }
func (s Restart) risk(o view.Observation) error { return riskOfInterrupting(o, s.Target) }
func (s Restart) predict(o *view.Observation) {
	backInService(*o, s.Host, func(r *state.Report) {
		r.Member.Settings, r.Member.Roots, r.Member.Uptime = o.State.Settings(), r.Trust.Accepts, 0
	})
}

// Prepare starts the config's pod on a host, beside the one that runs.
type Prepare struct{ Host, Image string }

func (s Prepare) String() string            { return "start " + s.Image + " beside the pod of " + s.Host }
func (Prepare) Kind() string                { return "Prepare" }
func (Prepare) risk(view.Observation) error { return nil }
func (s Prepare) predict(o *view.Observation) {
	o.Update(s.Host, func(r *state.Report) { r.Pod.Candidate, r.Pod.Proven = o.State.PodRevision(), true })
}

// Switch hands a member to the prepared pod.
type Switch struct {
	Target
	Image string
	Pause
}

func (s Switch) String() string { return "switch " + s.Host + " to " + s.Image + string(s.Pause) }
func (Switch) Kind() string     { return "Switch" }
func (s Switch) risk(o view.Observation) error {
	m, _ := o.MemberByID(s.ID)
	return cmp.Or(riskOfInterrupting(o, s.Target), riskOfRollingOut(o, m))
}
func (s Switch) predict(o *view.Observation) {
	backInService(*o, s.Host, func(r *state.Report) {
		r.Pod, r.Member.Settings, r.Member.Uptime = state.Pod{Revision: o.State.PodRevision()}, o.State.Settings(), 0
	})
}

// BackUp has a host save a snapshot. Serial is that of the rollout or the repair that waits for it, if one does.
type BackUp struct {
	Host   string
	Serial uint64
	// Unscheduled keeps it from counting against the scheduled ones.
	Unscheduled bool
}

func (s BackUp) String() string            { return "take a snapshot on " + s.Host }
func (BackUp) Kind() string                { return "BackUp" }
func (BackUp) risk(view.Observation) error { return nil }
func (s BackUp) predict(o *view.Observation) {
	o.Update(s.Host, func(r *state.Report) { r.Backup = state.BackupState{Taken: r.Clock, Served: s.Serial} })
}

// Drill has a host restore the newest backup into a scratch file.
type Drill struct{ Host string }

func (s Drill) String() string            { return "try a restore on " + s.Host }
func (Drill) Kind() string                { return "Drill" }
func (Drill) risk(view.Observation) error { return nil }
func (s Drill) predict(o *view.Observation) {
	o.Update(s.Host, func(r *state.Report) { r.Drill = state.DrillState{Ended: r.Clock} })
}

// LacksVoter reports whether the step pauses service because the other voters are no quorum.
func LacksVoter(step Step) bool {
	s, interrupts := step.(Interruption)
	return interrupts && s.pause() == NoVoterToSpare
}

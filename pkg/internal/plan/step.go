package plan

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Step is one thing to do next. Its description also identifies it among failures.
type Step interface {
	fmt.Stringer
	// Kind names the step in metrics and events.
	Kind() string
}

// Target is the member that a step acts on.
type Target struct {
	ID   api.ID `json:"id"`
	Host string `json:"host"`
}

type (
	// Wait does nothing. An empty Why means that nothing is left to do.
	Wait struct{ Why string }

	// ShareState gives a host the newest cluster state.
	ShareState struct{ Host string }

	// UpdateState replaces the cluster state on a majority of the voters.
	UpdateState struct {
		What string
		To   state.ClusterState
	}

	// Publish makes a host keep the published objects at Endpoints, or stop if that is nil.
	Publish struct {
		Host      string
		Endpoints *state.EndpointSet
	}

	// AddLearner adds a member that does not vote.
	AddLearner struct {
		Host    string
		Address netip.Addr
	}

	// Join starts a learner that was just added on its empty host.
	Join struct{ Target }

	// Promote gives a learner its vote.
	Promote struct{ Target }

	// Readdress tells the members where one of them has moved.
	Readdress struct {
		Target
		Address netip.Addr
	}

	// MoveLeader holds writes on every member, and hands leadership to the target.
	MoveLeader struct{ Target }

	// Drain sends a member's clients elsewhere, for a limited time.
	Drain struct{ Target }

	// Remove takes a member out of the membership.
	Remove struct {
		Target
		Why string
	}
	// Compact drops the history before a revision, on every member.
	Compact struct{ Revision int64 }
	// Disarm lifts an alarm.
	Disarm struct{ Alarm state.Alarm }
	// Defragment has a member give its free space back. Serial is that of the request, if there is one.
	Defragment struct {
		Target
		Serial uint64
		Pause  Pause
	}
	// Restart has an agent start its member again, with the config's settings.
	Restart struct {
		Target
		Pause Pause
	}
	// Prepare starts the config's pod on a host, beside the one that runs.
	Prepare struct{ Host, Image string }
	// Switch hands a member to the prepared pod.
	Switch struct {
		Target
		Image string
		Pause Pause
	}
	// BackUp has a host save a snapshot. Serial is that of the rollout that waits for it, if one does.
	BackUp struct {
		Host   string
		Serial uint64
	}
)

func (s Wait) String() string        { return s.Why }
func (s ShareState) String() string  { return "send the newest config to " + s.Host }
func (s UpdateState) String() string { return "record that " + s.What }
func (s AddLearner) String() string  { return "add " + s.Host + " as a learner" }
func (s Join) String() string        { return "start the member on " + s.Host }
func (s Promote) String() string     { return "promote " + s.Host }
func (s Readdress) String() string   { return fmt.Sprintf("move %s to %s", s.Host, s.Address) }
func (s MoveLeader) String() string  { return "hand leadership to " + s.Host }
func (s Drain) String() string       { return "drain " + s.Host }
func (s Remove) String() string      { return "remove " + s.Host + ", " + s.Why }
func (s Compact) String() string     { return fmt.Sprintf("compact to revision %d", s.Revision) }
func (s Disarm) String() string {
	return fmt.Sprintf("lift the %s alarm of member %s", s.Alarm.Kind, s.Alarm.Member)
}
func (s Defragment) String() string { return "defragment " + s.Host + string(s.Pause) }
func (s Restart) String() string {
	return "restart " + s.Host + " with the new settings" + string(s.Pause)
}
func (s Prepare) String() string { return "start " + s.Image + " beside the pod of " + s.Host }
func (s Switch) String() string  { return "switch " + s.Host + " to " + s.Image + string(s.Pause) }
func (s BackUp) String() string  { return "take a snapshot on " + s.Host }

// Pause says why a step pauses service, as the end of its description.
type Pause string

// The values of Pause.
const (
	NoPause        Pause = ""
	OnlyVoter      Pause = ", which pauses service, since it is the only voter"
	NoVoterToSpare Pause = ", which pauses service, since the other voters are no quorum"
)

func (s Publish) String() string {
	if s.Endpoints == nil {
		return "stop publishing from " + s.Host
	}
	return "publish " + names(s.Endpoints.Serving) + " from " + s.Host
}

// Kind implements Step.
func (Wait) Kind() string        { return "Wait" }
func (ShareState) Kind() string  { return "Share" }
func (UpdateState) Kind() string { return "Amend" }
func (Publish) Kind() string     { return "Publish" }
func (AddLearner) Kind() string  { return "AddLearner" }
func (Join) Kind() string        { return "Join" }
func (Promote) Kind() string     { return "Promote" }
func (Readdress) Kind() string   { return "Readdress" }
func (MoveLeader) Kind() string  { return "MoveLeader" }
func (Drain) Kind() string       { return "Drain" }
func (Remove) Kind() string      { return "Remove" }
func (Compact) Kind() string     { return "Compact" }
func (Disarm) Kind() string      { return "Disarm" }
func (Defragment) Kind() string  { return "Defragment" }
func (Restart) Kind() string     { return "Restart" }
func (Prepare) Kind() string     { return "Prepare" }
func (Switch) Kind() string      { return "Switch" }
func (BackUp) Kind() string      { return "BackUp" }

func names(members []state.Member) string {
	list := make([]string, len(members))
	for i, m := range members {
		list[i] = m.Name
	}
	return strings.Join(list, ", ")
}

func waitf(format string, args ...any) []Step { return []Step{Wait{fmt.Sprintf(format, args...)}} }

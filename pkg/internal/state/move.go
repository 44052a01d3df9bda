package state

import (
	"net/netip"
	"time"
)

// Move says that clients were taken off a member for a reason that no step of the leader explains.
type Move struct {
	Time time.Time `json:"time"`
	// From is the member's address.
	From        netip.Addr `json:"from"`
	Reason      MoveReason `json:"reason"`
	Connections int        `json:"connections"`
}

// MoveReason is why clients were taken off a member. It is also the label of a metric.
type MoveReason string

// For these reasons a gateway cuts its connections, which fails the writes in flight.
const (
	MoveUnreachable  MoveReason = "Unreachable"
	MoveFrozen       MoveReason = "Frozen"
	MoveOtherCluster MoveReason = "OtherCluster"
)

// For these the member sends GOAWAY, which fails nothing. It decides on MoveStalled itself, and a gateway asks for the rest.
const (
	MoveStalled    MoveReason = "Stalled"
	MoveLeaderless MoveReason = "Leaderless"
	MoveBehind     MoveReason = "Behind"
	MoveSlow       MoveReason = "Slow"
	MoveHome       MoveReason = "Home"
)

// MoveReasons has a clause about the member for each reason.
var MoveReasons = map[MoveReason]string{
	MoveUnreachable:  "whose machine did not answer",
	MoveFrozen:       "which had stopped answering",
	MoveOtherCluster: "which belongs to another cluster",
	MoveStalled:      "which had stalled while others served",
	MoveLeaderless:   "which had no leader",
	MoveBehind:       "which had fallen behind",
	MoveSlow:         "which was slow",
	MoveHome:         "back to the gateway's own host",
}

// Cuts reports whether the connections are closed with their calls in flight.
func (r MoveReason) Cuts() bool {
	return r == MoveUnreachable || r == MoveFrozen || r == MoveOtherCluster
}

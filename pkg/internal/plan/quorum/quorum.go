// Package quorum is the arithmetic of majorities, and the rule of one disruption at a time. It knows nothing of
// hosts, steps or etcd. Every check of risk rests on it: the planner's, the cordon's, that of a removal by hand, and
// that of a swap beside stock etcd.
package quorum

import (
	"fmt"
	"slices"
)

// Majority is the quorum of that many voters.
func Majority(voters int) int { return voters/2 + 1 }

// Voter is a member that votes.
type Voter struct {
	ID uint64
	// Up means that it counts towards the quorum in question. For raft's, that is a voter that follows the leader.
	Up bool
	// Disrupted means that no other voter may be taken out of service beside it.
	Disrupted bool
}

// Voters are all the voters of one cluster. No method changes its receiver.
type Voters []Voter

// Up counts the voters that are up.
func (v Voters) Up() (n int) {
	for _, voter := range v {
		if voter.Up {
			n++
		}
	}
	return n
}

// Majority is their quorum.
func (v Voters) Majority() int { return Majority(len(v)) }

// Spare is how many more failures they survive. Below zero, the quorum is lost.
func (v Voters) Spare() int { return v.Up() - v.Majority() }

// Holds reports whether a majority is up.
func (v Voters) Holds() bool { return v.Spare() >= 0 }

// Adding returns the voters after a promotion.
func (v Voters) Adding(voter Voter) Voters { return append(slices.Clip(v), voter) }

// Removing returns the voters after a removal, which may make the majority smaller.
func (v Voters) Removing(id uint64) Voters {
	return slices.DeleteFunc(slices.Clone(v), func(voter Voter) bool { return voter.ID == id })
}

// Stopping returns the voters while one of them is stopped, which leaves the majority as it is.
func (v Voters) Stopping(id uint64) Voters {
	v = slices.Clone(v)
	for i := range v {
		v[i].Up = v[i].Up && v[i].ID != id
	}
	return v
}

// Blocker returns the first other voter that is disrupted, and so keeps this member from being taken out of service.
func (v Voters) Blocker(id uint64) (blocker uint64, found bool) {
	for _, voter := range v {
		if /* guard: other-voters */ voter.ID != id && voter.Disrupted {
			return voter.ID, true
		}
	}
	return 0, false
}

func (v Voters) String() string { return fmt.Sprintf("%d healthy of %d voters", v.Up(), len(v)) }

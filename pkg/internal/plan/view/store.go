package view

import (
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Store returns the leader's database state, which stands for the whole cluster in what raft replicates.
func (o Observation) Store() state.Store { return o.LeaderState().Store }

// LeaderState is zero if the leader's agent does not answer.
func (o Observation) LeaderState() state.MemberReport {
	if leader, _ := o.MemberByID(o.Leader); leader.Report != nil {
		return *leader.Report
	}
	return state.MemberReport{}
}

// Alarm returns an active alarm of that kind.
func (o Observation) Alarm(kind state.AlarmKind) (state.Alarm, bool) {
	for _, a := range o.Store().Alarms {
		if a.Kind == kind {
			return a, true
		}
	}
	return state.Alarm{}, false
}

// Alarmed reports whether an alarm of that kind is active.
func (o Observation) Alarmed(kind state.AlarmKind) bool {
	_, raised := o.Alarm(kind)
	return raised
}

// DataSize is the size of the leader's database.
func (o Observation) DataSize() api.Size { return o.LeaderState().Size }

// Outvoted reports whether the member is known to differ from a majority. It still votes, because its raft log is sound.
func (o Observation) Outvoted(s MemberState) bool { return o.State.Differences.Outvoted(s.ID) }

// Disputed reports whether the member differs from another, with no majority for either.
func (o Observation) Disputed(s MemberState) bool { return o.State.Differences.Disputed(s.ID) }

// InDispute reports whether members differ with no majority for either.
func (o Observation) InDispute() bool { return o.Count(o.Disputed) > 1 }

// LastComparison returns the leader's last one. One from an earlier term may be older than what another leader has recorded.
func LastComparison(o Observation) (state.Comparison, bool) {
	if c := o.LeaderState().Comparison; c != nil && c.Term == o.Term {
		return *c, true
	}
	return state.Comparison{}, false
}

// RiskInDispute stops whatever would copy, remove or restart one of the versions while nobody knows which is right.
func RiskInDispute(o Observation) error {
	if /* guard: dispute */ !o.InDispute() {
		return nil
	}
	disputed := o.MembersWhere(o.Disputed)
	found, _ := o.State.Differences.Of(disputed[0].ID)
	var voters string
	if away := o.MembersWhere(func(s MemberState) bool { return !s.Learner && !s.Healthy }); len(away) > 0 {
		voters = strings.Join(NamesOf(away), ", ")
	}
	return problem.DataDisputed.New("the data of %s differs %s, and no majority says whose is right",
		strings.Join(NamesOf(disputed), ", "), found.Where()).With(voters)
}

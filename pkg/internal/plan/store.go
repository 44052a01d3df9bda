package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// store returns the leader's database state, which stands for the whole cluster in what raft replicates.
func (o Observation) store() state.Store { return o.leaderState().Store }

func (o Observation) leaderState() state.MemberReport {
	if leader, _ := o.MemberByID(o.Leader); leader.Report != nil {
		return *leader.Report
	}
	return state.MemberReport{}
}

func (o Observation) alarm(kind state.AlarmKind) (state.Alarm, bool) {
	for _, a := range o.store().Alarms {
		if a.Kind == kind {
			return a, true
		}
	}
	return state.Alarm{}, false
}

func (o Observation) alarmed(kind state.AlarmKind) bool {
	_, raised := o.alarm(kind)
	return raised
}

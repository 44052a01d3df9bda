package plan

import "github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"

// Indispensable reports whether stopping the host's member would lose quorum, counting the other hosts that are shutting down.
func Indispensable(o view.Observation, host string) bool {
	s, _ := o.MemberOn(host)
	staying := view.VotesBy(o, func(other view.MemberState) bool { return !other.Terminating() && (other.Healthy || other.Serving()) })
	return (s.Serving() || s.Healthy && !s.Learner) && !staying.Stopping(uint64(s.ID)).Holds()
}

// HasClients reports whether a consumer is connected to any member.
func HasClients(o view.Observation) bool {
	return o.Count(func(s view.MemberState) bool { return s.Report != nil && s.Report.Clients > 0 }) > 0
}

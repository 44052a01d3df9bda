package plan

// Indispensable reports whether stopping the host's member would lose quorum, counting the other hosts that are shutting down.
func (o Observation) Indispensable(host string) bool {
	s, _ := o.MemberOn(host)
	staying := o.count(func(other MemberState) bool {
		return other.ID != s.ID && !other.Learner && !other.terminating() && (other.Healthy || other.Serving())
	})
	return (s.Serving() || s.Healthy && !s.Learner) && staying < Majority(len(o.Voters()))
}

// HasClients reports whether a consumer is connected to any member.
func (o Observation) HasClients() bool {
	return o.count(func(s MemberState) bool { return s.Report != nil && s.Report.Clients > 0 }) > 0
}

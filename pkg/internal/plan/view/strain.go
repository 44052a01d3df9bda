package view

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// longWait is longer than a large call waits for its turn in ordinary use.
const longWait = 250 * time.Millisecond

// Strain says what holds up the host's member, which runs and answers. The subject is the host's name, or "it".
func (h Host) Strain(subject string) (_ problem.Problem, strained bool) {
	if h.Report == nil || h.Report.Member == nil {
		return problem.Problem{}, false
	}
	overloaded := func(by string) (problem.Problem, bool) {
		return problem.Overloaded.On(h.Name, "%s is overloaded: %s", subject, by).Brief(), true
	}
	switch m := h.Report.Member; {
	case m.Strain == state.StrainDisk:
		return problem.DiskHangs.On(h.Name, "%s waits for a disk that does not answer", subject).Brief(), true
	case m.Strain == state.StrainApply:
		return overloaded("one write takes long to apply, as the deletion of many keys does")
	// Without a leader, calls wait whatever their number.
	case m.Queue != nil && m.Leader != 0 && (m.Queue.Longest >= longWait || !m.Fresh):
		return overloaded(describeQueue(*m.Queue))
	case m.Strain == state.StrainCPU:
		return overloaded("its process gets too little CPU time")
	}
	return problem.Problem{}, false
}

func describeQueue(q state.Queue) string {
	text := fmt.Sprintf("%s wait for their turn, mostly from %s at %s", q.Work, q.Client, q.From)
	if q.Prefix != "" {
		text += " for " + q.Prefix
	}
	return text
}

// runsLate reports whether the host's agent or member is known to run, and has not answered in time.
func (h Host) runsLate() bool {
	if h.Report == nil {
		return h.silence() == problem.HostUnresponsive
	}
	return h.Report.Phase == state.Running && h.Report.Member == nil
}

// whyLate explains why voters that run have passed no proof, if that is for want of time rather than of a leader.
func whyLate(o Observation, voters []Host) (_ problem.Problem, late bool) {
	var strains, silences []problem.Problem
	for _, h := range voters {
		if p, strained := h.Strain(h.Name); strained {
			strains = append(strains, p)
		} else if h.runsLate() {
			silences = append(silences, o.Diagnose(h))
		}
	}
	leader := slices.IndexFunc(voters, func(h Host) bool {
		return o.Ours(h) && h.Report.Member != nil && h.Report.Member.Leader == h.Report.Member.ID && h.Report.Member.OpenFor > 0
	})
	switch {
	case len(strains) == 1:
		return strains[0], true
	case len(strains) > 1:
		return strains[0].Kind.New("%s", problem.Join(strains)).Brief(), true
	case len(silences) > 0:
		return problem.HostUnresponsive.New("enough voters run, but they do not answer in time: %s", problem.Join(silences)).Brief(), true
	case leader >= 0:
		name := voters[leader].Name
		return problem.HostUnresponsive.On(name, "%s leads, but no voter finishes a read in time", name).Brief(), true
	}
	return problem.Problem{}, false
}

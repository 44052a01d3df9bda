package cli

import (
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
)

// shownProblem is a problem of a status, together with the hosts that have just the same.
type shownProblem struct {
	hosts       []string
	code        api.ProblemCode
	cause, cure string
}

// problemsOf gives what several hosts report only once.
func problemsOf(s api.Status) (problems []shownProblem) {
	for _, f := range s.Problems {
		p := shownProblem{code: f.Code, cause: f.Cause, cure: f.Cure}
		// The other causes name their hosts themselves.
		if f.Check == status.CheckHosts {
			p.hosts = []string{f.Host}
		}
		if i := slices.IndexFunc(problems, func(shown shownProblem) bool { return shown.cause == p.cause && shown.cure == p.cure }); i >= 0 {
			problems[i].hosts = append(problems[i].hosts, p.hosts...)
		} else {
			problems = append(problems, p)
		}
	}
	return problems
}

func (p shownProblem) text() string {
	if len(p.hosts) == 0 {
		return p.cause
	}
	return strings.Join(p.hosts, ", ") + ": " + p.cause
}

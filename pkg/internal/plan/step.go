package plan

import (
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
)

// Step is one thing to do next. Each kind of step is a type that has its description, its risk
// check and its predicted effect as methods, so a step that lacks one of them does not compile.
//
// The controller carries a step out, and any process may die before or after that. So a step must be safe to repeat.
type Step interface {
	// String describes the step. It also identifies the step among failures.
	fmt.Stringer
	// Kind names the step in metrics and events, and keeps its spelling in every release.
	Kind() string
	// risk says why the step is unsafe now, or returns nil. Only Risk calls it, and only with a quorum.
	risk(o view.Observation) error
	// predict changes o to what would be observed once the step has worked. Only After calls it.
	predict(o *view.Observation)
}

// Target is the member that a step acts on.
type Target struct {
	ID   api.ID `json:"id"`
	Host string `json:"host"`
}

// MemberStep is a step that embeds Target.
type MemberStep interface {
	Step
	Member() Target
}

// Member returns the target of the step that embeds it.
func (t Target) Member() Target { return t }

// Wait does nothing. A nil Why means that nothing is left to do.
type Wait struct{ Why error }

func (s Wait) String() string {
	if s.Why == nil {
		return ""
	}
	return s.Why.Error()
}
func (Wait) Kind() string                { return "Wait" }
func (Wait) risk(view.Observation) error { return nil }
func (Wait) predict(*view.Observation)   {}

func waitf(format string, args ...any) []Step { return waitFor(fmt.Errorf(format, args...)) }

func targetOf(s view.MemberState) Target { return Target{ID: s.ID, Host: s.Name} }

func waitFor(why error) []Step { return []Step{Wait{why}} }

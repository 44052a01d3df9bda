// Package problem declares, once, everything that can be wrong with a cluster: its code, its cause and its cure.
// "status", "doctor", their JSON, the Go API and the manual's runbook all come from this list.
//
// The code that finds a problem words what it has found, and takes the cure from here. So the planner names no
// command or flag, and no code has to take a sentence apart.
package problem

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Kind is one entry of the list.
type Kind struct {
	// Code keeps its spelling in every release.
	Code api.ProblemCode
	// Alert names the Prometheus alert whose section of the runbook explains it, if there is one.
	Alert string
	// Cause describes it in general, for the manual.
	Cause string
	// Cure is a clause. {HOST} stands for the problem's host, and any other text in braces for the value given to With.
	Cure string
	// Passes means that it usually ends without a person, so a command that has time should wait for that.
	Passes bool
	// Refusal is set for the reason why a command is refused. Such a problem is in no status, and not in the manual.
	Refusal fail.Kind
}

var kinds []*Kind

func declare(k Kind) *Kind {
	kinds = append(kinds, &k)
	return &k
}

// Kinds returns the list.
func Kinds() []*Kind { return slices.Clone(kinds) }

// Problem is one occurrence of a kind. As an error it reads "cause; cure".
type Problem struct {
	Kind *Kind
	// Host is empty for a problem of the whole cluster.
	Host string

	cause       error
	value, hint string
	// reported is the cure as another host has worded it.
	reported string
	brief    bool
}

// New returns a problem whose cause is formatted as by fmt.Errorf.
func (k *Kind) New(format string, args ...any) Problem { return k.On("", format, args...) }

// On is New for a problem of one host.
func (k *Kind) On(host, format string, args ...any) Problem {
	cause := fmt.Errorf(format, args...)
	if k.Refusal != "" {
		cause = k.Refusal.Wrap(cause)
	}
	return Problem{Kind: k, Host: host, cause: cause}
}

// Of returns the problem that err holds. If it holds none, err becomes the cause of a problem of this kind.
func (k *Kind) Of(err error) Problem {
	if p, found := errors.AsType[Problem](err); found {
		return p
	}
	return k.New("%w", err)
}

// Blaming is Of for the reason why a repair is held up. If that is a problem which needs a person, its cure counts.
// Otherwise the result is of this kind, and Brief.
func (k *Kind) Blaming(reason error) Problem {
	for _, p := range In(reason) {
		if !p.brief && !p.Kind.Passes {
			return p
		}
	}
	return k.New("%w", reason).Brief()
}

// Is reports whether err holds a problem of this kind.
func (k *Kind) Is(err error) bool {
	return slices.ContainsFunc(In(err), func(p Problem) bool { return p.Kind == k })
}

// In lists the problems that err holds, the outermost first.
func In(err error) (found []Problem) {
	if p, is := err.(Problem); is { //nolint:errorlint // This walks the chain itself.
		found = append(found, p)
	}
	switch wrapper := err.(type) { //nolint:errorlint // So does this.
	case interface{ Unwrap() error }:
		return append(found, In(wrapper.Unwrap())...)
	case interface{ Unwrap() []error }:
		for _, wrapped := range wrapper.Unwrap() {
			found = append(found, In(wrapped)...)
		}
	}
	return found
}

// Reported returns a problem that another host has found. Its kind may be one that this release does not know.
func Reported(f api.Finding) Problem {
	kind := &Kind{Code: f.Code}
	if i := slices.IndexFunc(kinds, func(k *Kind) bool { return k.Code == f.Code }); i >= 0 {
		kind = kinds[i]
	}
	return Problem{Kind: kind, Host: f.Host, cause: errors.New(f.Cause), reported: f.Cure}
}

// With gives the value that the cure names, such as a flag's argument.
func (p Problem) With(value string) Problem {
	p.value = value
	return p
}

// Hinting adds a sentence to the cure, unless it is empty.
func (p Problem) Hinting(sentence string) Problem {
	p.hint = sentence
	return p
}

// After puts text before the cause.
func (p Problem) After(text string) Problem {
	p.cause = fmt.Errorf("%s%w", text, p.cause)
	return p
}

// Brief returns a problem that leaves its cure out when it is read as an error, to be a clause of a longer sentence.
func (p Problem) Brief() Problem {
	p.brief = true
	return p
}

// Full undoes Brief.
func (p Problem) Full() Problem {
	p.brief = false
	return p
}

// Same reports whether both are of one kind, and on one host.
func (p Problem) Same(other Problem) bool { return p.Kind == other.Kind && p.Host == other.Host }

// Cause says what was found.
func (p Problem) Cause() string { return p.cause.Error() }

var placeholder = regexp.MustCompile(`\{[^}]*\}`)

// Cure says what to do. A placeholder that has no value stays, without its braces.
func (p Problem) Cure() string {
	cure := cmp.Or(p.reported, placeholder.ReplaceAllStringFunc(p.Kind.Cure, func(name string) string {
		if name == "{HOST}" {
			return cmp.Or(p.Host, "HOST")
		}
		return cmp.Or(p.value, strings.Trim(name, "{}"))
	}))
	if p.hint != "" {
		cure += ". " + p.hint
	}
	return cure
}

func (p Problem) Error() string {
	if p.brief {
		return p.Cause()
	}
	return p.Cause() + "; " + p.Cure()
}

func (p Problem) Unwrap() error { return p.cause }

// Finding returns the problem as users and other hosts get it.
func (p Problem) Finding(check string, severity api.Severity) api.Finding {
	return api.Finding{Host: p.Host, Check: check, Severity: severity, Code: p.Kind.Code, Cause: p.Cause(), Cure: p.Cure()}
}

// Join returns the problems as one text.
func Join(problems []Problem) string {
	texts := make([]string, len(problems))
	for i, p := range problems {
		texts[i] = p.Error()
	}
	return strings.Join(texts, "; ")
}

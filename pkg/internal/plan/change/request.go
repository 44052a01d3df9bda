package change

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Request is what a command sends to the leader. Its operations take effect together, or not at all.
type Request struct {
	Operations []Operation
	// Consent is the user's --yes. It accepts a service pause to lift NOSPACE, or fewer nodes than a majority of replicas.
	Consent bool
	DryRun  bool
}

// Of returns a request for those operations.
func Of(operations ...Operation) Request { return Request{Operations: operations} }

// Find returns the request's operation of that type.
func Find[T Operation](r Request) (T, bool) {
	for _, op := range r.Operations {
		if found, is := op.(T); is {
			return found, true
		}
	}
	var none T
	return none, false
}

// scope is the widest of the operations'. A request without any asks what the planner would do anyway.
func (r Request) scope() scope {
	if len(r.Operations) == 0 {
		return planned
	}
	widest := recorded
	for _, op := range r.Operations {
		widest = max(widest, op.scope())
	}
	return widest
}

// Describe returns a clause for the request that led to that state. It follows "record that" in the history.
func (r Request) Describe(to state.ClusterState) string {
	var clauses []string
	for _, op := range r.Operations {
		clauses = append(clauses, op.describe(to))
	}
	return cmp.Or(strings.Join(clauses, ", and "), Configure{}.describe(to))
}

// A request is sent as one JSON object, in which each operation has a field of its own beside the envelope's.

type envelope struct {
	// The previous release has a field for each of the two things that Consent accepts.
	MayPause  bool              `json:"mayPause,omitempty"`
	MayShrink bool              `json:"mayShrink,omitempty"`
	DryRun    bool              `json:"dryRun,omitempty"`
	Sender    state.SenderLevel `json:"understands"`
}

type registration struct {
	field  string
	of     reflect.Type
	decode func(json.RawMessage) (Operation, error)
}

// registrations are in the order in which the operations of one request are applied.
var registrations []registration

// register names the field in which an operation is sent. The name must stay the same in every release.
func register[T Operation](field string) {
	registrations = append(registrations, registration{field, reflect.TypeFor[T](), func(text json.RawMessage) (Operation, error) {
		var op T
		err := json.Unmarshal(text, &op)
		return op, err
	}})
}

// flag is embedded in an operation that has no arguments, which is then sent as true.
type flag struct{}

func (flag) MarshalJSON() ([]byte, error) { return []byte("true"), nil }
func (*flag) UnmarshalJSON([]byte) error  { return nil }

// MarshalJSON fails for an operation that is not registered.
func (r Request) MarshalJSON() ([]byte, error) {
	var fields map[string]json.RawMessage
	text, err := json.Marshal(envelope{MayPause: r.Consent, MayShrink: r.Consent, DryRun: r.DryRun})
	if err := errors.Join(err, json.Unmarshal(text, &fields)); err != nil {
		return nil, err
	}
	for _, op := range r.Operations {
		i := slices.IndexFunc(registrations, func(known registration) bool { return known.of == reflect.TypeOf(op) })
		if i < 0 {
			return nil, fmt.Errorf("the operation %T cannot be sent", op)
		}
		if fields[registrations[i].field], err = json.Marshal(op); err != nil {
			return nil, err
		}
	}
	return json.Marshal(fields)
}

// envelopeFields are all that a request may have beside its operations. The previous release also sends "needs".
var envelopeFields = []string{"mayPause", "mayShrink", "dryRun", "understands", "needs"}

// UnmarshalJSON refuses an operation of a later release, which would otherwise seem to have been done.
func (r *Request) UnmarshalJSON(text []byte) error {
	var fields map[string]json.RawMessage
	var e envelope
	if err := errors.Join(json.Unmarshal(text, &fields), json.Unmarshal(text, &e)); err != nil {
		return err
	}
	*r = Request{Consent: e.MayPause || e.MayShrink, DryRun: e.DryRun}
	for _, known := range registrations {
		if value, sent := fields[known.field]; sent {
			op, err := known.decode(value)
			if err != nil {
				return fmt.Errorf("%s: %w", known.field, err)
			}
			r.Operations = append(r.Operations, op)
			delete(fields, known.field)
		}
	}
	for field := range fields {
		if !slices.Contains(envelopeFields, field) {
			return fmt.Errorf("the leader's etcdpivot does not know the operation %q; finish the upgrade first", field)
		}
	}
	return nil
}

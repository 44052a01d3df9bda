package agentapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Contact is one place where an agent may answer.
type Contact struct {
	// Host is empty for a join address, behind which any host may be.
	Host  string
	Where string
}

func (c Contact) String() string {
	if c.Host == "" {
		return c.Where
	}
	return c.Host + " at " + c.Where
}

// Contacts lists every address at which the cluster's agents may be found, other than those of the host except.
func Contacts(d state.ClusterState, join []string, except string) []Contact {
	var contacts []Contact
	for _, name := range d.ExpectedHosts() {
		for _, addr := range d.Addresses(name) {
			if name != except {
				contacts = append(contacts, Contact{name, addr.String()})
			}
		}
	}
	for _, where := range slices.Concat(join, d.Config.Join) {
		if !slices.ContainsFunc(contacts, func(c Contact) bool { return c.Where == where }) {
			contacts = append(contacts, Contact{Where: where})
		}
	}
	return contacts
}

// Via returns a connection to a contact.
func (c *Client) Via(contact Contact) rpc.Conn { return c.conn(contact.Host, contact.Where) }

// Answer is one contact's reply, or why there is none.
type Answer[Reply any] struct {
	From  Contact
	Reply Reply
	Err   error
}

// AskAll makes the call to every contact at once, and yields the answers as they come.
// Calls that are still under way are cancelled when the caller stops listening.
func AskAll[Req, Reply any](ctx context.Context, c *Client, contacts []Contact, m rpc.Caller[Req, Reply], req Req) func(func(Answer[Reply]) bool) {
	return func(yield func(Answer[Reply]) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		answers := make(chan Answer[Reply], len(contacts))
		for _, contact := range contacts {
			go func() {
				reply, err := m.Call(ctx, c.Via(contact), req)
				answers <- Answer[Reply]{contact, reply, err}
			}()
		}
		for range contacts {
			if !yield(<-answers) {
				return
			}
		}
	}
}

// Unanswered collects why contacts gave no answer.
type Unanswered []string

// Add notes one contact's error.
func (u *Unanswered) Add(from Contact, err error) {
	*u = append(*u, fmt.Sprintf("%s: %v", from, StableError(err)))
	slices.Sort(*u)
}

func (u Unanswered) String() string { return strings.Join(u, "; ") }

// Err says that no agent answered, and what to check.
func (u Unanswered) Err() error {
	if len(u) == 0 {
		return fail.Invalid.Wrap(errors.New("the config has no host's address; name one with --join"))
	}
	return problem.NoAgent.New("no agent answers (%s)", u)
}

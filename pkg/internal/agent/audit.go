package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// administrative lists the calls by which a person changes something, and the one that reads a backup. The leader's steps are in the history instead.
var administrative = []string{
	string(agentapi.Change), string(agentapi.Uncordon), string(agentapi.Enrol), string(agentapi.Withdraw), string(agentapi.StoreEjectFiles),
	string(agentapi.ReadStore), string(agentapi.Stage), string(agentapi.BeginRestore), string(agentapi.RotateLeaves), string(agentapi.AcceptIssuer), string(agentapi.Retire),
}

// auditedCall notes how a call ends.
type auditedCall struct {
	http.ResponseWriter
	what   string
	status int
	// reason is the body of a reply that is an error.
	reason strings.Builder
}

type auditKey struct{}

// describeCall gives the audit trail a better description than the call's path.
func describeCall(ctx context.Context, what string) {
	if call, ok := ctx.Value(auditKey{}).(*auditedCall); ok {
		call.what = what
	}
}

func (c *auditedCall) WriteHeader(status int) {
	c.status = status
	c.ResponseWriter.WriteHeader(status)
}

func (c *auditedCall) Write(p []byte) (int, error) {
	if c.status != http.StatusOK {
		c.reason.Write(p)
	}
	return c.ResponseWriter.Write(p)
}

// Unwrap serves http.ResponseController.
func (c *auditedCall) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// audited logs every administrative call, and every call that is denied.
func audited(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		call := &auditedCall{ResponseWriter: w, what: r.URL.Path, status: http.StatusOK}
		next(call, r.WithContext(context.WithValue(r.Context(), auditKey{}, call)))
		caller, why := pki.PeerOf(r.Context()).Caller(), errors.New(strings.TrimSpace(call.reason.String()))
		switch {
		case call.status == http.StatusForbidden:
			caller.Refusal(call.what, why)
		case !slices.Contains(administrative, r.URL.Path), call.status == http.StatusTooEarly:
		case call.status == http.StatusOK:
			caller.Action(call.what, nil)
		case call.status == http.StatusInternalServerError:
			caller.Action(call.what, why)
		case call.status == http.StatusBadRequest:
			// The message may quote a config, and so a proxy's password.
			caller.Refusal(call.what, errors.New("the request is not valid"))
		default:
			caller.Refusal(call.what, why)
		}
	}
}

func describeChange(c change.Request, d state.ClusterState) string {
	what := "record that " + c.Describe(d)
	if _, configures := change.Find[change.Configure](c); configures {
		what = fmt.Sprintf("apply a config to version %d", d.Config.ResourceVersion)
	}
	if c.DryRun {
		return "dry run: " + what
	}
	return what
}

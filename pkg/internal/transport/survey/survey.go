// Package survey asks the other hosts what the verdict on a data directory needs to know.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// Hosts adds what the other hosts know to the facts. It stops as soon as no further answer can matter.
func Hosts(ctx context.Context, f host.Facts, client *agentapi.Client, join []string) host.Facts {
	if f.SurveyDone() {
		return f
	}
	ctx, cancel := context.WithTimeout(ctx, f.State.Timing().Silent())
	defer cancel()
	for answer := range agentapi.AskAll(ctx, client, agentapi.Contacts(f.State, join, f.Name), agentapi.Report, state.ReportRequest{}) {
		f.Revoked = fail.Denied.Is(answer.Err)
		switch {
		case answer.Err == nil:
			f = f.WithReport(&answer.Reply)
		case pki.HasOtherRoot(answer.Err, f.State.Config.Name):
			// The root may have been replaced since this bundle was written.
			f.Witness = cmp.Or(f.Witness, answer.From.String()+", under another root,")
		case errors.Is(answer.Err, syscall.ECONNREFUSED), pki.IsForeign(answer.Err):
			f.Absent = append(slices.Clip(f.Absent), answer.From.Host)
		}
		if f.SurveyDone() {
			break
		}
	}
	return f
}

// ConfirmRemoval returns nil once a healthy quorum says that the cluster of the host's state does without its member.
func ConfirmRemoval(ctx context.Context, f host.Facts, client *agentapi.Client, join []string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*f.State.Timing().Silent())
	defer cancel()
	var unanswered agentapi.Unanswered
	for answer := range agentapi.AskAll(ctx, client, agentapi.Contacts(f.State, join, f.Name), agentapi.ConfirmRemoval, f.Record.MemberID) {
		if answer.Err == nil && answer.Reply == f.State.Cluster {
			return nil
		}
		unanswered.Add(answer.From, cmp.Or(answer.Err, errors.New("the cluster has been restored since")))
	}
	return fmt.Errorf("no healthy quorum confirms that the cluster can do without it (%s)", cmp.Or(unanswered.String(), "no other host is known"))
}

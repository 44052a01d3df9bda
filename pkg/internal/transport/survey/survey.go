// Package survey asks the other hosts what the verdict on a data directory needs to know.
package survey

import (
	"context"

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
		if f.Revoked = fail.Denied.Is(answer.Err); answer.Err == nil {
			f = f.WithReport(&answer.Reply)
		}
		if f.SurveyDone() {
			break
		}
	}
	return f
}

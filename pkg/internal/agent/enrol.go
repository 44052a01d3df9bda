package agent

import (
	"context"
	"net/http"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// openRoutes are the only calls that a machine may make while it is not known to be a host. Each checks its caller itself.
func (a *Agent) openRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	agentapi.Claim.Accept(mux, a.hearClaim)
	agentapi.ConfirmRemoval.Handle(mux, a.confirmRemoval)
	agentapi.Knock.Handle(mux, forApplicant(a.knock))
	agentapi.Enrol.Handle(mux, forApplicant(a.enrol))
	return mux
}

type applicantCall = func(context.Context, state.Applicant) (state.ClusterState, error)

// forApplicant replaces what the caller says of itself by what its certificate proves.
func forApplicant(answer applicantCall) applicantCall {
	return func(ctx context.Context, who state.Applicant) (state.ClusterState, error) {
		id := agentapi.CallerOf(ctx)
		if id.Key == "" {
			return state.ClusterState{}, fail.Denied.Errorf(`joining takes a token; make one with "etcdpivot token create"`)
		}
		describeCall(ctx, "join with the token "+id.Token.ID)
		who.Token, who.Name, who.Key = id.Token, id.Host, id.Key
		return answer(ctx, who)
	}
}

func (a *Agent) knock(ctx context.Context, who state.Applicant) (state.ClusterState, error) {
	// A removed host knows nothing of the tokens that have ended since, so its answer must not count.
	if r, _ := a.Report(ctx, state.ReportRequest{}); r.Phase == state.Retired {
		return state.ClusterState{}, fail.Failed.Errorf("%s has been removed from the cluster", a.Name())
	}
	d := a.State()
	return d, d.CheckApplicant(who, fault.Now())
}

func (a *Agent) enrol(ctx context.Context, who state.Applicant) (state.ClusterState, error) {
	reply, err := a.change(ctx, change.Of(change.Enrol(who)))
	return reply.State, err
}

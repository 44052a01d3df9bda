package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	planstatus "github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	checkupTimeout = 15 * time.Second
	// checkLimit lets an agent answer in time with its other findings when one check hangs.
	checkLimit = checkupTimeout - 4*time.Second
)

// Examine has every agent that runs check its host, and checks this one itself if its agent does not.
// If no agent gave a status, statusErr says why.
func Examine(ctx context.Context, local Host, status api.Status, statusErr error) []api.Finding {
	var all []api.Finding
	self := local.Bundle.HostName
	runs := func(h api.HostStatus) bool { return h.Name == self && h.Reachable }
	switch {
	case self == "":
		all = checkAdmin(local.Bundle).of("admin", "certificates")
	case !slices.ContainsFunc(status.Hosts, runs):
		all = local.Check(ctx)
	}
	if self != "" {
		all = append(all, local.checkImages(ctx).of(self, "images")...)
	}
	if statusErr != nil {
		if self == "" || local.Bundle.State.Cluster.Known() && !local.runsStock(ctx) {
			var f findings
			f.fail(problem.NoAgent.Of(statusErr).Hinting("Before an install, run doctor on each host with its own bundle"))
			all = append(all, f.of("cluster", "agents")...)
		}
		return all
	}
	all = slices.Concat(all, askAgents(ctx, local.Client, status), checkUsage(ctx, local.Client, status).of("cluster", "usage"))
	return slices.Concat(all, problemsOf(status, all), checkBackups(status).of("cluster", planstatus.CheckBackups),
		checkConditions(status).of("cluster", planstatus.CheckConditions))
}

// Unusable returns the findings for a bundle whose certificates cannot be used to call an agent.
func Unusable(local Host, why error) []api.Finding {
	var f findings
	if local.Bundle.HostName == "" {
		f = checkAdmin(local.Bundle)
	} else {
		local.checkCertificates(context.Background(), &f)
	}
	if !slices.ContainsFunc(f, func(found api.Finding) bool { return found.Severity == api.SeverityError }) {
		f.fail(problem.BundleDamaged.Of(why))
	}
	return f.of(cmp.Or(local.Bundle.HostName, "admin"), "certificates")
}

func askAgents(ctx context.Context, client *agentapi.Client, status api.Status) (all []api.Finding) {
	ctx, cancel := context.WithTimeout(ctx, checkupTimeout)
	defer cancel()
	var contacts []agentapi.Contact
	for _, h := range status.Hosts {
		if h.Reachable {
			contacts = append(contacts, agentapi.Contact{Host: h.Name, Where: h.Address.String()})
		}
	}
	for answer := range agentapi.AskAll(ctx, client, contacts, agentapi.Checkup, rpc.None{}) {
		all = append(all, answer.Reply...)
		if answer.Err != nil {
			slow := problem.HostUnresponsive.On(answer.From.Host, "its agent does not answer: %w", agentapi.StableError(answer.Err))
			all = append(all, slow.Finding(planstatus.CheckAgents, severityAt(status.Stage)))
		}
	}
	slices.SortStableFunc(all, func(a, b api.Finding) int { return cmp.Compare(a.Host, b.Host) })
	return all
}

// checkUsage asks a follower, if there is one, since it reads the whole database.
func checkUsage(ctx context.Context, client *agentapi.Client, status api.Status) (f findings) {
	serving := slices.DeleteFunc(slices.Clone(status.Members), func(m api.MemberStatus) bool { return !m.Serving || m.Stock })
	if len(serving) == 0 {
		return nil
	}
	m := serving[max(slices.IndexFunc(serving, func(m api.MemberStatus) bool { return !m.Leader }), 0)]
	ctx, cancel := context.WithTimeout(ctx, 3*checkupTimeout)
	defer cancel()
	holders, err := agentapi.Usage.Call(ctx, client.To(m.Name, m.Address), rpc.None{})
	cause := fmt.Sprintf("%s of the quota of %s is in use", api.Size(m.InUseBytes), api.Size(m.QuotaBytes))
	if len(holders) > 0 {
		cause += ", most of it under " + state.DescribePrefixes(holders)
	}
	switch {
	case err != nil:
		f.warn(problem.UsageUnknown.New("%s cannot say what holds the space: %w", m.Name, agentapi.StableError(err)))
	case m.InUseBytes*10 > m.QuotaBytes*7:
		f.warn(problem.QuotaNearlyFull.New("%s", cause))
	default:
		f.ok("%s", cause)
	}
	return f
}

// severityAt grades a host that does not answer, which is usual during an install.
func severityAt(stage api.Stage) api.Severity {
	if stage == api.StageComplete {
		return api.SeverityError
	}
	return api.SeverityWarning
}

// problemsOf returns the problems of the status, but for those that the hosts' own checks have found.
func problemsOf(status api.Status, found []api.Finding) (more []api.Finding) {
	for _, p := range status.Problems {
		if p.Check == planstatus.CheckAgents {
			p.Severity = severityAt(status.Stage)
		}
		p.Host = cmp.Or(p.Host, "cluster")
		known := func(f api.Finding) bool {
			return f.Host == p.Host && f.Code == p.Code && (f.Severity == p.Severity || f.Severity == api.SeverityError)
		}
		if !slices.ContainsFunc(found, known) {
			more = append(more, p)
		}
	}
	return more
}

// checkBackups and checkConditions add what the status does not count as a problem.
func checkBackups(status api.Status) (f findings) {
	switch c := status.Condition(api.ConditionBackedUp); {
	case c.Status == api.True:
		f.ok("%s", c.Message)
	case c.Reason == api.ReasonDisabled:
		f.warn(problem.BackupsOff.New("%s", c.Message))
	}
	return f
}

func checkConditions(status api.Status) (f findings) {
	listed := slices.ContainsFunc(status.Problems, func(p api.Finding) bool {
		return p.Check == planstatus.CheckConditions && p.Severity == severityAt(status.Stage)
	})
	switch why, reason := status.Unhealthy(), status.Condition(api.ConditionUpToDate).Reason; {
	case listed, reason == api.ReasonAdopting, reason == api.ReasonEjecting:
	case why == "":
		f.ok("%s", status.Condition(api.ConditionAvailable).Message)
	case status.Stage != api.StageComplete:
		f.warn(problem.InstallUnfinished.New("%s", why))
	default:
		f.fail(problem.Outdated.New("%s", why))
	}
	return f
}

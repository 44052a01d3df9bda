package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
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
			cause, cure := splitCure(statusErr.Error(), "start etcdpivot on the hosts")
			f.fail(cause, cure+"; before an install, run doctor on each host with its own bundle")
			all = append(all, f.of("cluster", "agents")...)
		}
		return all
	}
	return slices.Concat(all, askAgents(ctx, local.Client, status),
		checkUsage(ctx, local.Client, status).of("cluster", "usage"), checkBackups(status).of("cluster", "backups"), checkConditions(status).of("cluster", "conditions"))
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
		f.failWith(why.Error(), "copy the bundle again")
	}
	return f.of(cmp.Or(local.Bundle.HostName, "admin"), "certificates")
}

func askAgents(ctx context.Context, client *agentapi.Client, status api.Status) (all []api.Finding) {
	ctx, cancel := context.WithTimeout(ctx, checkupTimeout)
	defer cancel()
	silent := func(host, why string) {
		var f findings
		report := f.warn
		if status.Stage == api.StageComplete {
			report = f.fail
		}
		report(why, "start etcdpivot there, and let TCP through to its agent port")
		all = append(all, f.of(host, "agents")...)
	}
	var contacts []agentapi.Contact
	for _, h := range status.Hosts {
		if h.Reachable {
			contacts = append(contacts, agentapi.Contact{Host: h.Name, Where: h.Address.String()})
		} else if !status.RunsStock(h.Name) {
			silent(h.Name, strings.Join(h.Notes, "; "))
		}
	}
	for answer := range agentapi.AskAll(ctx, client, contacts, agentapi.Checkup, rpc.None{}) {
		if all = append(all, answer.Reply...); answer.Err != nil {
			silent(answer.From.Host, "its agent does not answer: "+agentapi.StableError(answer.Err).Error())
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
		f.warn(fmt.Sprintf("%s cannot say what holds the space: %v", m.Name, agentapi.StableError(err)), "run doctor again when it is less busy")
	case m.InUseBytes*10 > m.QuotaBytes*7:
		f.warn(cause, `delete what is not needed of that, or raise storage.quota with "etcdpivot apply"`)
	default:
		f.ok("%s", cause)
	}
	return f
}

func checkBackups(status api.Status) (f findings) {
	switch c := status.Condition(api.ConditionBackedUp); {
	case c.Status == api.True:
		f.ok("%s", c.Message)
	case c.Reason == api.ReasonDisabled:
		f.warn(c.Message, "none is needed if something else takes them")
	case c.Status == api.False:
		f.failWith(c.Message, "make backup.store writable for every node")
	}
	return f
}

func checkConditions(status api.Status) (f findings) {
	const above = "see the findings of each host"
	upToDate, sound := status.Condition(api.ConditionUpToDate), status.Is(api.ConditionAvailable) && !status.Is(api.ConditionDegraded)
	switch why := status.Unhealthy(); {
	case sound && upToDate.Reason == api.ReasonAdopting:
		f.warn(upToDate.Message+": "+status.WaitingFor, `run "etcdpivot install" on each node that has not been taken over`)
	case sound && upToDate.Reason == api.ReasonEjecting:
		f.warn(upToDate.Message, `run "etcdpivot eject" on each node that has not been handed back`)
	case why == "":
		f.ok("%s", status.Condition(api.ConditionAvailable).Message)
	case status.Stage != api.StageComplete:
		f.warn(why, "an install goes on by itself once that has come; if it does not, "+above)
	default:
		f.fail(why, above)
	}
	return f
}

func splitCure(message, fallback string) (cause, cure string) {
	if i := strings.LastIndex(message, "; "); i >= 0 && !strings.HasSuffix(message, ")") {
		return message[:i], message[i+2:]
	}
	return message, fallback
}

package remote

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// CutOff lists the consumers of etcd that depend on a host's bundle: those with a certificate from
// its issuer, and those that connect through its gateway. Hosts that do not answer are passed over.
func (c *Cluster) CutOff(ctx context.Context, o view.Observation, host string) (consumers []state.Consumer) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for answer := range agentapi.AskAll(ctx, c.Client, Answering(o), agentapi.Consumers, rpc.None{}) {
		for _, consumer := range answer.Reply {
			if consumer.Issuer == host || slices.Contains(o.State.Addresses(host), consumer.From) {
				consumers = append(consumers, consumer)
			}
		}
	}
	return consumers
}

// Answering lists the agents that the observation has a report of.
func Answering(o view.Observation) (contacts []agentapi.Contact) {
	for _, h := range o.Hosts {
		if h.Report != nil {
			contacts = append(contacts, agentapi.Contact{Host: h.Name, Where: h.Address.String()})
		}
	}
	return contacts
}

package agentapi

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// The previous release knows nothing of Clients, and has a call for each half of that list.
const (
	formerConsumers rpc.Method[rpc.None, []state.Consumer] = "/v1/consumers"
	formerSightings rpc.Method[rpc.None, []state.Sighting] = "/v2/sightings"
)

// HandleClients answers Clients from list, and the previous release's two calls too.
func HandleClients(mux *http.ServeMux, list func(context.Context) []state.Client) {
	Clients.Handle(mux, func(ctx context.Context, _ rpc.None) ([]state.Client, error) { return list(ctx), nil })
	formerSightings.Handle(mux, func(ctx context.Context, _ rpc.None) (seen []state.Sighting, _ error) {
		for _, client := range list(ctx) {
			if !client.Unrecorded {
				seen = append(seen, client.Sighting)
			}
		}
		return seen, nil
	})
	formerConsumers.Handle(mux, func(ctx context.Context, _ rpc.None) (consumers []state.Consumer, _ error) {
		for _, client := range list(ctx) {
			for _, from := range client.Connections {
				consumers = append(consumers, state.Consumer{Name: client.Name, Issuer: client.Issuer, From: from})
			}
			if onlyIssued := client.LastUsed.IsZero(); onlyIssued {
				consumers = append(consumers, state.Consumer{Name: client.Name, Issuer: client.Issuer})
			}
		}
		return consumers, nil
	})
}

// FormerClients is Clients for an agent of the previous release.
type FormerClients struct{}

// Call puts the list together from that release's two calls.
func (FormerClients) Call(ctx context.Context, conn rpc.Conn, _ rpc.None) ([]state.Client, error) {
	seen, err := formerSightings.Call(ctx, conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	clients := state.ClientsOf(seen)
	consumers, err := formerConsumers.Call(ctx, conn, rpc.None{})
	for _, consumer := range consumers {
		if consumer.From.IsValid() {
			client := state.Client{Connections: []netip.Addr{consumer.From}, Unrecorded: true}
			client.Name, client.Issuer = consumer.Name, consumer.Issuer
			clients = append(clients, client)
		}
	}
	return clients, err
}

package replicas

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
)

// OfNodes counts the nodes of a cluster that etcdpivot keeps, without the bootstrap member and the standby.
// The status is empty if no agent answers. Of cfg, only the name and the place of the published
// Endpoints are used; it and core may be nil, and then the Endpoints are left out.
func OfNodes(ctx context.Context, status api.Status, core coreclient.EndpointsGetter, cfg *api.Cluster) (Result, error) {
	members := Evidence{Source: MemberList}
	for _, m := range status.Members {
		members.addHost(m.Name, isNode(status, m.Name))
	}
	if len(status.Members) > 0 {
		return alone(members), nil
	}
	members.Notes = []string{"no member answers"}

	evidence := []Evidence{members}
	if core != nil && cfg != nil {
		endpoints, err := readPublished(ctx, core, cfg)
		if err != nil {
			return Result{}, err
		}
		evidence = append(evidence, endpoints)
	}
	volumes := dataDirectories(status)
	result := largest(append(evidence, volumes)...)
	// Hosts that could not be asked may hold all the data.
	if result.Replicas == 0 && len(volumes.Notes) > 0 {
		return Result{}, fmt.Errorf("no node's data was found, but %s; start etcdpivot on every host", strings.Join(volumes.Notes, ", and "))
	}
	return result, nil
}

func isNode(status api.Status, name string) bool {
	return name != api.BootstrapName && !slices.ContainsFunc(status.Hosts, func(h api.HostStatus) bool { return h.Name == name && h.Standby })
}

// addHost counts each node once, because nodes have no ordinals to infer the count from.
func (e *Evidence) addHost(name string, isNode bool) {
	if !isNode {
		e.add(name, 0)
	} else if !slices.Contains(e.Counted, name) {
		e.add(name, e.Replicas+1)
	}
}

func dataDirectories(status api.Status) Evidence {
	volumes := Evidence{Source: Volumes}
	if len(status.Hosts) == 0 {
		volumes.Notes = []string{"no agent answers"}
	}
	for _, h := range status.Hosts {
		switch isNode := isNode(status, h.Name); {
		case h.HasData:
			volumes.addHost(h.Name, isNode)
		case !h.Reachable && isNode:
			volumes.Notes = append(volumes.Notes, h.Name+" does not answer")
		}
	}
	return volumes
}

func readPublished(ctx context.Context, core coreclient.EndpointsGetter, cfg *api.Cluster) (Evidence, error) {
	namespace, name := cfg.Publish.Namespace, cfg.Publish.Name
	endpoints, err := get(ctx, core.Endpoints(namespace).Get, "endpoints", namespace, name)
	if err != nil {
		return Evidence{}, err
	}
	evidence := Evidence{Source: Endpoints}
	if endpoints.Annotations[hostetcd.ClusterAnnotation] != cfg.Name {
		evidence.Notes = []string{fmt.Sprintf("there are no Endpoints %s/%s of the cluster %s", namespace, name, cfg.Name)}
		return evidence, nil
	}
	for _, subset := range endpoints.Subsets {
		for _, addr := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			evidence.addHost(cmp.Or(addr.Hostname, addr.IP), addr.IP != endpoints.Annotations[hostetcd.BootstrapAnnotation])
		}
	}
	return evidence, nil
}

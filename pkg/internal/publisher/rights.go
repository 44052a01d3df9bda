package publisher

import "github.com/etcdpivot/etcdpivot/pkg/hostetcd"

// Group is the Kubernetes group that the rendered RBAC is bound to.
const Group = "etcdpivot:publishers"

// Right is one rule of the publisher's Role. An empty Name means any object.
type Right struct {
	Group, Resource, Name string
	Verbs                 []string
}

// Rights lists all that publishing needs, for the rendered Role and for doctor's check of it.
func Rights(name string) []Right {
	var rights []Right
	for _, r := range []Right{
		{Resource: "services", Name: name},
		{Resource: "endpoints", Name: name},
		{Group: "discovery.k8s.io", Resource: "endpointslices", Name: name},
		{Resource: "configmaps", Name: hostetcd.ConfigMapName},
	} {
		r.Verbs = []string{"get", "watch", "update", "delete"}
		// RBAC cannot limit a create to one name.
		rights = append(rights, r, Right{Group: r.Group, Resource: r.Resource, Verbs: []string{"create"}})
	}
	return append(rights, Right{Resource: "events", Verbs: []string{"create"}})
}

// TokenRight lets a host get the token that takes over when its kubeconfig's certificate ends. Publishing works without it until then.
func TokenRight(name string) Right {
	return Right{Resource: "serviceaccounts/token", Name: ServiceAccount(name), Verbs: []string{"create"}}
}

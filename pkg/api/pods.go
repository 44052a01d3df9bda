package api

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Pods holds what a user may add to the static pods.
type Pods struct {
	Node    Pod `json:"node,omitzero"`
	Gateway Pod `json:"gateway,omitzero"`
}

// Pod is the settings of one kind of pod. Labels and annotations are written KEY=VALUE.
type Pod struct {
	Resources   Resources `json:"resources,omitzero"`
	Labels      []string  `json:"labels,omitempty"`
	Annotations []string  `json:"annotations,omitempty"`
}

// IsZero reports whether nothing is set.
func (p Pod) IsZero() bool {
	return p.Resources == Resources{} && len(p.Labels)+len(p.Annotations) == 0
}

// Resources are those of a container.
type Resources struct {
	Requests ResourceList `json:"requests,omitzero"`
	Limits   ResourceList `json:"limits,omitzero"`
}

// ResourceList is an amount of each resource.
type ResourceList struct {
	CPU    Quantity `json:"cpu,omitempty"`
	Memory Quantity `json:"memory,omitempty"`
}

// Quantity is a Kubernetes quantity, such as 500m or 2Gi.
type Quantity string

func (q Quantity) parse() (_ resource.Quantity, aboveZero bool) {
	parsed, err := resource.ParseQuantity(string(q))
	// An exponent can make a short text take very long to compare.
	return parsed, err == nil && parsed.Format != resource.DecimalExponent && parsed.Sign() > 0
}

// WithDefaults returns the settings with the requests that the pods have unless they are set.
func (p Pods) WithDefaults() Pods {
	setDefault(&p.Node.Resources.Requests.CPU, nodeCPU(p.Node.Resources.Limits.CPU))
	setDefault(&p.Node.Resources.Requests.Memory, "256Mi")
	setDefault(&p.Gateway.Resources.Requests.CPU, "50m")
	setDefault(&p.Gateway.Resources.Requests.Memory, "32Mi")
	return p
}

// nodeCPU is the default request, and so the node pod's weight on a busy machine. It is the most with which a rollout's
// two node pods, the gateway and kubeadm's control plane fit on one CPU. A request cannot exceed the limit.
func nodeCPU(limit Quantity) Quantity {
	const usual = "200m"
	if most, ok := limit.parse(); ok && most.Cmp(resource.MustParse(usual)) < 0 {
		return limit
	}
	return usual
}

// checkPods refuses what the kubelet would, because that only logs a bad manifest and runs nothing.
func (c *Cluster) checkPods(ps *Problems) {
	if c.Runtime == RuntimeSystemd && (!c.Pods.Node.IsZero() || !c.Pods.Gateway.IsZero()) {
		ps.add("pods", "has no effect under the runtime Systemd; leave it out, and give the units a drop-in")
	}
	pods := c.Pods.WithDefaults()
	pods.Node.check(ps, "pods.node", "128Mi")
	pods.Gateway.check(ps, "pods.gateway", "32Mi")
}

func (p Pod) check(ps *Problems, field, leastMemory string) {
	requests, limits := p.Resources.Requests, p.Resources.Limits
	ps.checkResource(field, "cpu", requests.CPU, limits.CPU, "10m")
	ps.checkResource(field, "memory", requests.Memory, limits.Memory, leastMemory)
	ps.checkPairs(field+".labels", p.Labels, validation.IsValidLabelValue)
	ps.checkPairs(field+".annotations", p.Annotations, func(string) []string { return nil })
	if size := len(strings.Join(p.Annotations, "")); size > 32<<10 {
		ps.add(field+".annotations", "hold %d bytes; keep them within 32 KiB", size)
	}
}

func (ps *Problems) checkResource(pod, name string, request, limit Quantity, leastLimit string) {
	read := func(kind string, q Quantity) (resource.Quantity, bool) {
		if parsed, ok := q.parse(); ok {
			return parsed, true
		}
		ps.add(pod+".resources."+kind+"."+name, "%q is not a quantity above zero; write one such as 500m or 2 for cpu, and 4Gi for memory", q)
		return resource.Quantity{}, false
	}
	requested, ok := read("requests", request)
	if limit == "" {
		return
	}
	switch most, valid := read("limits", limit); {
	case !ok || !valid:
	case most.Cmp(resource.MustParse(leastLimit)) < 0:
		ps.add(pod+".resources.limits."+name, "%s is too little to start with; write %s or more", limit, leastLimit)
	case most.Cmp(requested) < 0:
		ps.add(pod+".resources.limits."+name, "%s is less than the request of %s; raise it, or lower the request", limit, request)
	}
}

// ownKeys are the labels by which the pods are found.
var ownKeys = []string{"app.kubernetes.io/name", "app.kubernetes.io/component", "tier"}

func (ps *Problems) checkPairs(field string, pairs []string, checkValue func(string) []string) {
	var keys []string
	for i, pair := range pairs {
		at := fmt.Sprintf("%s[%d]", field, i)
		key, value, found := strings.Cut(pair, "=")
		switch wrong := cmp.Or(slices.Concat(validation.IsQualifiedName(key), checkValue(value), []string{""})...); {
		case !found:
			ps.add(at, "%q has no value; write KEY=VALUE", pair)
		case wrong != "":
			ps.add(at, "%q is not valid in Kubernetes: %s", pair, wrong)
		case slices.Contains(ownKeys, key), strings.HasPrefix(key, "kubernetes.io/config."):
			ps.add(at, "%s is set by etcdpivot or the kubelet; choose another key", key)
		case slices.Contains(keys, key):
			ps.add(at, "%s is set twice; keep one", key)
		}
		keys = append(keys, key)
	}
}

package adoption

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// accountedFor are the flags that Config reads, and those that only matter to stock etcd's own start.
var accountedFor = []string{
	"name", "data-dir", "wal-dir", "config-file", "quota-backend-bytes", "heartbeat-interval", "election-timeout",
	"auto-compaction-mode", "auto-compaction-retention", "listen-metrics-urls",
	"listen-client-urls", "listen-client-http-urls", "advertise-client-urls", "listen-peer-urls", "initial-advertise-peer-urls",
	"initial-cluster", "initial-cluster-state", "initial-cluster-token",
	"cert-file", "key-file", "trusted-ca-file", "client-cert-auth", "peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth",
}

// tryChange makes a change if the config is valid with it, and reports whether it did.
func tryChange(cfg *api.Cluster, change func(*api.Cluster) bool) bool {
	next := *cfg
	if !change(&next) || len(next.Validate()) > 0 {
		return false
	}
	*cfg = next
	return true
}

// allFlags are in the order of the members, so that the last one decides where they differ.
func (s *Stock) allFlags() (flags state.Flags) {
	for _, m := range s.Members {
		flags = append(flags, s.Programs[m.Name].Flags...)
	}
	return flags
}

func (s *Stock) carryFlags(cfg *api.Cluster) {
	for _, f := range s.allFlags() {
		tryChange(cfg, func(c *api.Cluster) bool { return etcdconfig.SetFlag(c, f) })
	}
}

// Dropped lists the members' flags that cfg does not express.
func (s *Stock) Dropped(cfg *api.Cluster) (dropped []string) {
	for _, f := range s.allFlags() {
		with := *cfg
		if expressed := etcdconfig.SetFlag(&with, f) && reflect.DeepEqual(&with, cfg); !expressed && !slices.Contains(accountedFor, f.Name) {
			dropped = append(dropped, "--"+f.Name+"="+f.Value)
		}
	}
	slices.Sort(dropped)
	return slices.Compact(dropped)
}

// carryPod takes over what was added to kubeadm's manifest. Only this host's can be read.
func (s *Stock) carryPod(cfg *api.Cluster) {
	manifest := s.Programs[s.Local].Manifest
	if manifest == "" {
		return
	}
	pod, err := service.Pod{Manifest: manifest}.Spec()
	if err != nil {
		return
	}
	settings, resources := api.Pod{Labels: addedPairs(pod.Labels), Annotations: addedPairs(pod.Annotations)}, pod.Spec.Containers[0].Resources
	settings.Resources.Limits = amounts(resources.Limits)
	if requests := amounts(resources.Requests); requests != (api.ResourceList{CPU: "100m", Memory: "100Mi"}) {
		settings.Resources.Requests = requests
	}
	if !tryChange(cfg, func(c *api.Cluster) bool { c.Pods.Node = settings; return true }) {
		s.Warnings = append(s.Warnings, fmt.Sprintf("the resources, labels and annotations in %s do not fit pods.node, so they are left out; set them in the config", manifest))
	}
}

func addedPairs(all map[string]string) (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if key != "component" && key != "tier" && !strings.HasPrefix(key, "kubeadm.kubernetes.io/") {
			pairs = append(pairs, key+"="+all[key])
		}
	}
	return pairs
}

func amounts(list corev1.ResourceList) api.ResourceList {
	text := func(q *resource.Quantity) api.Quantity {
		if q.IsZero() {
			return ""
		}
		return api.Quantity(q.String())
	}
	return api.ResourceList{CPU: text(list.Cpu()), Memory: text(list.Memory())}
}

package livedin

import "github.com/etcdpivot/etcdpivot/pkg/api"

// Shape describes a database. The same shape always gives the same keys, values and revisions.
// Where bbolt places them varies, and so does the size of the file, by a few percent.
type Shape struct {
	Name string
	Seed uint64
	// Namespaces are of skewed sizes. The first holds the most: of 100 a fifth of the objects, and of 1,000 a tenth.
	Namespaces int
	// These are the live objects. Each Node has a Lease, each ten Pods a ReplicaSet, and Widgets are custom resources.
	Nodes, Pods, Events, Secrets, Widgets, ConfigMaps int
	// ConfigMapSize is the data in each ConfigMap.
	ConfigMapSize api.Size
	// Compacted is the number of changes that the last compaction has dropped, which leaves free pages.
	// History is the number of changes since. A change updates an object, or deletes one and creates another.
	Compacted, History int
}

var (
	// Small is a database of 100 MiB.
	Small = Shape{
		Name: "small", Namespaces: 100, Nodes: 100, Pods: 3000, Events: 20_000, Secrets: 1500, Widgets: 2000,
		ConfigMaps: 500, ConfigMapSize: 2 * api.KiB, Compacted: 11_500, History: 5000,
	}
	// Large is a database of 1 GiB.
	Large = Shape{
		Name: "large", Namespaces: 1000, Nodes: 1000, Pods: 30_000, Events: 200_000, Secrets: 15_000, Widgets: 20_000,
		ConfigMaps: 5000, ConfigMapSize: 2 * api.KiB, Compacted: 122_000, History: 50_000,
	}

	// HugeValues has few keys, and most are near the limit of a value.
	HugeValues = Shape{
		Name: "huge-values", Namespaces: 5, Nodes: 3, Pods: 30, Events: 100,
		ConfigMaps: 400, ConfigMapSize: 1000 * api.KiB, Compacted: 400, History: 200,
	}
	// OneNamespace has all its objects in one namespace.
	OneNamespace = Shape{
		Name: "one-namespace", Namespaces: 1, Nodes: 500, Pods: 15_000, Events: 100_000, Secrets: 7500, Widgets: 10_000,
		ConfigMaps: 2500, ConfigMapSize: 2 * api.KiB, Compacted: 60_000, History: 25_000,
	}
	// MillionKeys has a million small keys.
	MillionKeys = Shape{
		Name: "million-keys", Namespaces: 1000, Nodes: 100, Pods: 100, Events: 1000,
		ConfigMaps: 1_000_000, ConfigMapSize: 16, Compacted: 200_000, History: 100_000,
	}
)

// The prefixes of the resources' keys.
const (
	Pods       = "/registry/pods/"
	Events     = "/registry/events/"
	Secrets    = "/registry/secrets/"
	ConfigMaps = "/registry/configmaps/"
	Widgets    = "/registry/example.io/widgets/"
	Nodes      = "/registry/minions/"
	NodeLeases = "/registry/leases/kube-node-lease/"
)

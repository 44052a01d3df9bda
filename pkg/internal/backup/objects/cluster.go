package objects

import (
	"iter"
	"path"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Backup has the keys of one point that a Selection needs.
type Backup interface {
	// Keys returns them in order.
	Keys() []string
	// Get returns nil for a key that does not exist.
	Get(key string) (*mvccpb.KeyValue, error)
}

// A key is ROOT/DIRECTORY/[NAMESPACE/]NAME, where the root is kube-apiserver's --etcd-prefix. The rules look into
// these directories, whatever is selected.
const (
	accountsDir       = "serviceaccounts"
	apiServicesDir    = "apiregistration.k8s.io/apiservices"
	definitionsDir    = definitionGroup + "/customresourcedefinitions"
	deploymentsDir    = "deployments"
	namespacesDir     = "namespaces"
	secretsDir        = "secrets"
	servicesDir       = "services/specs"
	storageClassesDir = "storageclasses"
	volumesDir        = "persistentvolumes"
)

var consultedDirs = []string{
	accountsDir, apiServicesDir, definitionsDir, deploymentsDir, namespacesDir, secretsDir, servicesDir, storageClassesDir, volumesDir,
}

// cluster is the part of a backup below one root. A lookup finds nothing in a value that cannot be read: that
// value is reported only if it is selected.
type cluster struct {
	backup Backup
	// root ends in a slash.
	root        string
	definitions map[string]*definition
}

func newCluster(b Backup, root string) *cluster {
	return &cluster{backup: b, root: root, definitions: map[string]*definition{}}
}

func (c *cluster) key(parts ...string) string { return c.root + strings.Join(parts, "/") }

func (c *cluster) has(parts ...string) bool {
	_, found := slices.BinarySearch(c.backup.Keys(), c.key(parts...))
	return found
}

// serves goes by the APIService that kube-apiserver registers for each version that it serves.
func (c *cluster) serves(v schema.GroupVersion) bool {
	return c.has(apiServicesDir, v.Version+"."+v.Group)
}

// below returns the keys in a directory.
func (c *cluster) below(parts ...string) []string {
	keys, dir := c.backup.Keys(), c.key(parts...)
	first, _ := slices.BinarySearch(keys, dir+"/")
	end, _ := slices.BinarySearch(keys, dir+string('/'+1))
	return keys[first:end]
}

// split returns the directory of a key or a prefix below the root, and the parts that follow it.
func (c *cluster) split(key string) (dir string, rest []string) {
	parts := strings.Split(strings.TrimPrefix(key, c.root), "/")
	// The directory of a custom resource begins with its group, which has a dot.
	depth := 1
	if len(parts) > 1 && (parts[0] == "services" || strings.Contains(parts[0], ".")) {
		depth = 2
	}
	return strings.Join(parts[:depth], "/"), parts[depth:]
}

// definitionOf returns nil if the backup lacks the definition of the custom resource with that key.
func (c *cluster) definitionOf(resourceKey string) (key string, d *definition) {
	dir, _ := c.split(resourceKey)
	key = c.key(definitionsDir, path.Base(dir)+"."+path.Dir(dir))
	d, cached := c.definitions[key]
	if !cached {
		if stored, found := read[*apiextensionsv1.CustomResourceDefinition](c.backup, key); found {
			d = summarize(stored)
		}
		c.definitions[key] = d
	}
	return key, d
}

func find[T content](c *cluster, parts ...string) (T, bool) {
	return read[T](c.backup, c.key(parts...))
}

func list[T content](c *cluster, parts ...string) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, key := range c.below(parts...) {
			if stored, found := read[T](c.backup, key); found && !yield(stored) {
				return
			}
		}
	}
}

// read returns an object as the Go type of its kind's version.
func read[T content](b Backup, key string) (result T, found bool) {
	e, _, found := readEnvelope(b, key)
	if !found {
		return result, false
	}
	decoded, _ := e.decode()
	if result, found = decoded.(T); found || decoded == nil {
		return result, found
	}
	// Every kind that is looked up is in the table as v1.
	decoded, _ = convertTo(decoded, currentKind(e.GroupVersionKind()).WithVersion("v1"))
	result, found = decoded.(T)
	return result, found
}

func readEnvelope(b Backup, key string) (e envelope, modified int64, found bool) {
	kv, err := b.Get(key)
	if kv == nil || err != nil {
		return e, 0, false
	}
	e, err = openEnvelope(kv.Value)
	return e, kv.ModRevision, err == nil
}

// clusters are those of one etcd, which several can share, the longest root first.
type clusters []*cluster

// findClusters tells the roots by the Namespaces below them.
func findClusters(b Backup) clusters {
	roots := []string{"/registry/"}
	for _, key := range b.Keys() {
		dir, _ := path.Split(key)
		if root, found := strings.CutSuffix(dir, namespacesDir+"/"); found && !slices.Contains(roots, root) {
			if e, _, found := readEnvelope(b, key); found && e.APIVersion == "v1" && e.Kind == "Namespace" {
				roots = append(roots, root)
			}
		}
	}
	slices.SortFunc(roots, func(a, b string) int { return len(b) - len(a) })
	var all clusters
	for _, root := range roots {
		all = append(all, newCluster(b, root))
	}
	return all
}

// of returns the cluster that a key belongs to. For a key of none, it takes the key's first part for the root.
func (all clusters) of(key string) (c *cluster, known bool) {
	if i := slices.IndexFunc(all, func(c *cluster) bool { return strings.HasPrefix(key, c.root) }); i >= 0 {
		return all[i], true
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(key, "/"), "/")
	return newCluster(all[0].backup, "/"+first+"/"), false
}

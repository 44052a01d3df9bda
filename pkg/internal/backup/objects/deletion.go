package objects

import (
	"path"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Deletion is an object that has been asked to go, and waits for its finalizers or its contents.
type Deletion struct {
	Key string
	UID types.UID
	// Began is by kube-apiserver's clock, rounded down to a second.
	Began time.Time
	// Revision is that of the object's last change, and so at or after the one that began the deletion.
	Revision int64
	// Enclosing means that it is a namespace or a definition, and that selected objects may have gone with it already.
	Enclosing bool
	// Skipped means that the object is not in the output.
	Skipped bool
}

func deletionOf(key string, e envelope, modified int64) (d Deletion, underWay bool) {
	if e.DeletionTimestamp == nil {
		return d, false
	}
	// The timestamp is the end of the grace period.
	began := e.DeletionTimestamp.UTC()
	if e.DeletionGracePeriodSeconds != nil {
		began = began.Add(-time.Duration(*e.DeletionGracePeriodSeconds) * time.Second)
	}
	return Deletion{Key: key, UID: e.UID, Began: began, Revision: modified}, true
}

// At looks for the same object at another point. If it is being deleted there too, that deletion is returned.
func (d Deletion) At(b Backup) (there Deletion, exists, underWay bool) {
	e, modified, found := readEnvelope(b, d.Key)
	if !found || e.UID != d.UID {
		return there, false, false
	}
	there, underWay = deletionOf(d.Key, e, modified)
	return there, true, underWay
}

// keepDespiteDeletion records an object's own deletion. Someone meant that object to go, so it is left out unless
// it is named. What goes only with its namespace or its definition is what the user has come for.
func (p *Plan) keepDespiteDeletion(c *cluster, kv *mvccpb.KeyValue, e envelope) bool {
	d, underWay := deletionOf(string(kv.Key), e, kv.ModRevision)
	if !underWay {
		return true
	}
	if !p.selection.named() {
		dir, _ := c.split(d.Key)
		definition, _ := c.definitionOf(d.Key)
		if dir == namespacesDir || dir == definitionsDir || c.isDeleting(definition) || c.isDeleting(c.key(namespacesDir, e.Namespace)) {
			return true
		}
		d.Skipped = true
	}
	p.Deletions = append(p.Deletions, d)
	return !d.Skipped
}

func (c *cluster) isDeleting(key string) bool {
	e, _, found := readEnvelope(c.backup, key)
	return found && e.DeletionTimestamp != nil
}

// findEnclosingDeletions goes by what the selection could hold, since the objects that have gone leave no key.
func (p *Plan) findEnclosingDeletions() {
	for _, c := range p.clusters {
		for _, key := range slices.Concat(c.below(namespacesDir), c.below(definitionsDir)) {
			if !p.reachesInto(c, key) {
				continue
			}
			e, modified, _ := readEnvelope(p.backup, key)
			d, underWay := deletionOf(key, e, modified)
			// Most namespaces never had a resource of a given definition, so without a sign of one that is only a warning.
			d.Enclosing = p.selection.Namespace == "" || e.Kind == "Namespace" || p.definitions[key]
			if underWay && (d.Enclosing || isNamespaced(p.backup, key)) {
				p.Deletions = append(p.Deletions, d)
			}
		}
	}
}

func isNamespaced(b Backup, definitionKey string) bool {
	definition, found := read[*apiextensionsv1.CustomResourceDefinition](b, definitionKey)
	return found && definition.Spec.Scope == apiextensionsv1.NamespaceScoped
}

// reachesInto reports whether the selection could hold an object of the namespace or definition with that key.
func (p *Plan) reachesInto(c *cluster, key string) bool {
	s, name := p.selection, path.Base(key)
	encloses := func(prefix string) bool { return p.inNamespace(c, name, prefix) }
	if dir, _ := c.split(key); dir == definitionsDir {
		plural, group, _ := strings.Cut(name, ".")
		encloses = func(prefix string) bool { return overlap(prefix, c.key(group, plural, "")) }
	} else if s.Namespace != "" && s.Namespace != name {
		return false
	}
	if s.named() {
		// An object that is still there is whole, whatever happens around it.
		return slices.ContainsFunc(s.Keys, func(named string) bool {
			_, exists := slices.BinarySearch(p.backup.Keys(), named)
			return !exists && encloses(named)
		})
	}
	return encloses(s.Prefix) || s.Namespace == "" && strings.HasPrefix(key, s.Prefix)
}

// inNamespace reports whether a key with that prefix can be in the namespace.
func (p *Plan) inNamespace(c *cluster, namespace, prefix string) bool {
	if !strings.HasPrefix(prefix, c.root) {
		return strings.HasPrefix(c.root, prefix)
	}
	dir, rest := c.split(prefix)
	return !p.clusterScoped[c.key(dir)] && overlap(strings.Join(rest, "/"), namespace+"/")
}

// overlap reports whether some key begins with both prefixes.
func overlap(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }

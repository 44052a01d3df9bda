package objects

import (
	"bytes"
	"encoding/json"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Selection names keys of a backup: one by one, or all that match the other fields.
type Selection struct {
	Keys   []string
	Prefix string
	// Namespace selects that Kubernetes namespace, and what is in it.
	Namespace string
}

func (s Selection) named() bool { return len(s.Keys) > 0 }

// MayHold returns a filter that accepts every key that Pick can return, so that the others need not be kept in memory.
func (s Selection) MayHold() func(key []byte) bool {
	if s.named() {
		named := sets.New(s.Keys...)
		return func(key []byte) bool {
			_, found := named[string(key)]
			return found
		}
	}
	prefix, namespace := []byte(s.Prefix), []byte("/"+s.Namespace)
	return func(key []byte) bool {
		return bytes.HasPrefix(key, prefix) && (s.Namespace == "" || bytes.Contains(key, namespace))
	}
}

// Needs returns a filter that accepts those keys, and the keys that a Plan looks up.
func (s Selection) Needs() func(key []byte) bool {
	mayHold := s.MayHold()
	return func(key []byte) bool {
		return mayHold(key) || slices.ContainsFunc(consultedDirs, func(dir string) bool { return bytes.Contains(key, []byte(dir)) })
	}
}

// Pick returns the selected keys among these, which are in order. A namespace's own key comes before its objects.
func (s Selection) Pick(keys []string) []string {
	// A key ends in the directory, the namespace and the name. Before them comes a root, unless that is "/".
	slashes := 4
	if _, atTop := slices.BinarySearch(keys, "/"+namespacesDir+"/"+s.Namespace); atTop {
		slashes = 3
	}
	var own []string
	picked, mayHold := make([]string, 0, len(keys)), s.MayHold()
	var scratch []byte
	for _, key := range keys {
		scratch = append(scratch[:0], key...)
		switch {
		case !mayHold(scratch):
		case s.named() || s.Namespace == "":
			picked = append(picked, key)
		case strings.HasSuffix(key, "/"+namespacesDir+"/"+s.Namespace):
			own = append(own, key)
		case strings.Count(key, "/") >= slashes && path.Base(path.Dir(key)) == s.Namespace:
			picked = append(picked, key)
		}
	}
	return slices.Insert(picked, 0, own...)
}

// holds checks the namespace again, since in a key a custom resource's plural can look like one.
func (s Selection) holds(e envelope) bool {
	if s.named() || s.Namespace == "" {
		return true
	}
	return e.Namespace == s.Namespace || e.APIVersion == "v1" && e.Kind == "Namespace" && e.Name == s.Namespace
}

// asksForKindOf reports whether the prefix names the key's own directory, as /registry/events/ does.
func (s Selection) asksForKindOf(c *cluster, key string) bool {
	dir, _ := c.split(key)
	return s.Namespace == "" && strings.HasPrefix(s.Prefix, c.key(dir))
}

// isBookkeeping reports whether a key is one that etcdpivot or kube-apiserver keeps for itself, and is no object.
func isBookkeeping(c *cluster, inCluster bool, key string) bool {
	dir, rest := c.split(key)
	switch {
	case key == "compact_rev_key", !inCluster && strings.HasPrefix(key, "/etcdpivot/"):
		return true
	case len(rest) == 0:
		return dir == "health" || dir == "compact_rev_key"
	}
	return slices.Contains([]string{"ranges", "masterleases", "peerserverleases"}, dir)
}

// choices tells the fields that a client has set from those that the server filled in. kube-apiserver records a
// request's fields before admission, allocation and scheduling add theirs.
type choices struct {
	managed *fieldpath.Set
	// recorded is false if the object bears no trace of who set what.
	recorded bool
}

// choicesOf also reads the manifest that kubectl last applied into lastApplied, since managedFields can be cleared.
func choicesOf(o *object, lastApplied content) choices {
	c := choices{managed: &fieldpath.Set{}}
	c.recorded = json.Unmarshal([]byte(o.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), lastApplied) == nil
	for _, entry := range o.GetManagedFields() {
		// The server gives this manager every field of an object that had no record.
		if entry.Manager == "before-first-apply" || entry.Subresource != "" || entry.FieldsV1 == nil {
			continue
		}
		var fields fieldpath.Set
		if fields.FromJSON(entry.FieldsV1.GetRawReader()) == nil {
			c.managed, c.recorded = c.managed.Union(&fields), true
		}
	}
	return c
}

// set reports whether a client has set the field below spec. The path has names, and keys for the items of lists.
func (c choices) set(path ...any) bool {
	return c.managed.Has(fieldpath.MakePathOrDie(append([]any{"spec"}, path...)...))
}

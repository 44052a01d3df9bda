package objects

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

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

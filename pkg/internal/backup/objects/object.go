package objects

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// object is a stored object on its way to the output.
type object struct {
	content
	key string
	// cluster finds the objects that were stored beside it.
	cluster *cluster

	fate fate
	// early puts it before the others of its kind.
	early bool
	// keepStatus means that its status is written with the object, and not through a subresource.
	keepStatus bool
	// definition is the key of a custom resource's definition, if the backup has that.
	definition string
	// notes say what one apply cannot do for it.
	notes []string
	// flaw keeps it from being printed, because it would not come back as it was.
	flaw error
}

// prepare decodes an object, and applies its kind's rules.
func prepare(key string, e envelope, c *cluster) (*object, error) {
	decoded, err := e.decode()
	if err != nil && !errors.Is(err, errNewerFields) {
		return nil, err
	}
	k := kinds[placeOf(currentKind(e.GroupVersionKind()))]
	o := &object{content: decoded, key: key, cluster: c, fate: k.fate, flaw: err}
	custom, isUnstructured := decoded.(*unstructured.Unstructured)
	switch {
	case k.name != customResources.name:
		o.flaw = cmp.Or(o.flaw, o.convert(k))
	case isUnstructured:
		o.flaw = o.followDefinition(custom)
	default:
		o.note("is of a kind that this etcdpivot has no rules for. It is printed as it was stored, so check it before you apply it.")
	}
	if k.rules != nil {
		o.fate = k.rules(o)
	}
	return o, nil
}

// note adds a sentence, whose subject is the key.
func (o *object) note(format string, args ...any) {
	o.notes = append(o.notes, fmt.Sprintf("%q ", o.key)+fmt.Sprintf(format, args...))
}

// controlledBy compares the group too, since many operators have a kind of their own that is called Job or StatefulSet.
func (o *object) controlledBy(group string, names ...string) bool {
	owner := metav1.GetControllerOfNoCopy(o)
	if owner == nil {
		return false
	}
	of := currentKind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))
	return of.Group == group && slices.Contains(names, of.Kind)
}

func (o *object) dropAnnotations(names ...string) {
	annotations := o.GetAnnotations()
	for _, name := range names {
		delete(annotations, name)
	}
	if len(annotations) == 0 {
		annotations = nil
	}
	o.SetAnnotations(annotations)
}

func derivedIf(condition bool) fate {
	if condition {
		return derived
	}
	return wanted
}

// serverFinalizers are added by Kubernetes when they are due, and some are never removed from an object that gets
// them at another time. Those of users and operators stay.
var serverFinalizers = []string{
	"batch.kubernetes.io/job-tracking",
	"customresourcecleanup.apiextensions.k8s.io",
	"kubernetes.io/pv-protection",
	"kubernetes.io/pvc-protection",
	"kubernetes.io/vac-protection",
	"networking.k8s.io/service-cidr-finalizer",
	"resource.kubernetes.io/delete-protection",
	"service.kubernetes.io/load-balancer-cleanup",
}

// manifest drops what belongs to any object's former life.
func (o *object) manifest() (*unstructured.Unstructured, error) {
	// kubectl would replace this with the whole manifest. The user's next apply would then try to remove every
	// field that their own file lacks, such as a claim's volume.
	o.dropAnnotations(corev1.LastAppliedConfigAnnotation)
	finalizers := slices.DeleteFunc(o.GetFinalizers(), func(name string) bool {
		// These two carry the options of a deletion, but a user can also set them beforehand.
		cascade := name == metav1.FinalizerDeleteDependents || name == metav1.FinalizerOrphanDependents
		return slices.Contains(serverFinalizers, name) || cascade && o.GetDeletionTimestamp() != nil
	})
	if len(finalizers) == 0 {
		finalizers = nil
	}
	o.SetFinalizers(finalizers)

	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(o.content)
	if err != nil {
		return nil, fmt.Errorf("%q %w", o.key, errNoObject)
	}
	if !o.keepStatus {
		delete(fields, "status")
	}
	for _, field := range []string{
		"uid", "resourceVersion", "generation", "selfLink", "managedFields", "ownerReferences",
		"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
	} {
		unstructured.RemoveNestedField(fields, "metadata", field)
	}
	// No rules would be printed as null, with which an apply would empty an aggregated role.
	if role, ok := o.content.(*rbacv1.ClusterRole); ok && role.Rules == nil {
		delete(fields, "rules")
	}
	return &unstructured.Unstructured{Object: fields}, nil
}

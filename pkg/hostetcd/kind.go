package hostetcd

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

type object[T any] interface {
	comparable
	metav1.Object
	DeepCopy() T
}

type typedClient[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// kind reads and writes the one object of its kind. A missing object is nil.
type kind[T object[T]] struct {
	name       string
	objectName string
	client     typedClient[T]
}

func (k kind[T]) failed(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the %s %s: %w", verb, k.name, k.objectName, err)
}

func (k kind[T]) get(ctx context.Context) (missing T, err error) {
	obj, err := k.client.Get(ctx, k.objectName, metav1.GetOptions{})
	switch {
	case err == nil:
		return obj, nil
	case apierrors.IsNotFound(err):
		return missing, nil
	}
	return missing, k.failed("reading", err)
}

// ensure applies shape to the old object, or to blank if there is none, and writes the result if it differs.
func (k kind[T]) ensure(ctx context.Context, old, blank T, shape func(T)) (T, error) {
	var missing T
	if old == missing {
		blank.SetName(k.objectName)
		shape(blank)
		created, err := k.client.Create(ctx, blank, metav1.CreateOptions{FieldManager: manager})
		return created, k.failed("creating", err)
	}
	want := old.DeepCopy()
	shape(want)
	if equality.Semantic.DeepEqual(want, old) {
		return old, nil
	}
	updated, err := k.client.Update(ctx, want, metav1.UpdateOptions{FieldManager: manager})
	return updated, k.failed("updating", err)
}

// delete sets a UID precondition, so that it cannot delete a replacement that someone else created.
func (k kind[T]) delete(ctx context.Context, obj T) error {
	err := k.client.Delete(ctx, k.objectName, *metav1.NewPreconditionDeleteOptions(string(obj.GetUID())))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return k.failed("deleting", err)
}

// watch selects the object by name, which RBAC can allow without allowing a list.
func (k kind[T]) watch(ctx context.Context, changed func()) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		w, err := k.client.Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: k.objectName}))
		if err != nil {
			return
		}
		defer context.AfterFunc(ctx, w.Stop)()
		// A deletion while no watch was open leaves no event.
		changed()
		for range w.ResultChan() {
			changed()
		}
		w.Stop()
	}, time.Second)
}

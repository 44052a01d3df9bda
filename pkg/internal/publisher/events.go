package publisher

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// eventTTL is kube-apiserver's default. Sending an older step would recreate an Event that has expired.
const eventTTL = time.Hour

// events turns lines of the history into Events on the Service.
type events struct {
	mu      sync.Mutex
	history []api.Event
	sent    []time.Time
}

func (e *events) setHistory(history []api.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.history = history
}

// emit reports whether all Events were sent. An Event's name comes from its time, so another host creates no duplicates.
func (e *events) emit(ctx context.Context, a *Access) bool {
	e.mu.Lock()
	history := e.history
	e.mu.Unlock()
	e.sent = slices.DeleteFunc(e.sent, func(t time.Time) bool { return time.Since(t) > eventTTL })
	for _, step := range history {
		if time.Since(step.Time) > eventTTL || slices.ContainsFunc(e.sent, step.Time.Equal) {
			continue
		}
		at := metav1.NewTime(step.Time)
		_, err := a.client.CoreV1().Events(a.target.Namespace).Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", a.target.Name, step.Time.UnixNano())},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: a.target.Namespace, Name: a.target.Name},
			Source:         corev1.EventSource{Component: "etcdpivot", Host: step.Host},
			Type:           corev1.EventTypeNormal, Reason: step.Reason, Message: step.Message,
			FirstTimestamp: at, LastTimestamp: at, Count: 1,
		}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			klog.V(1).InfoS("Cannot create an Event", "reason", a.Explain(err))
			return false
		}
		e.sent = append(e.sent, step.Time)
	}
	return true
}

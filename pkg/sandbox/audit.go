package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// barrierName names a Service and Endpoints pair whose arrival proves that a watch has delivered all earlier events.
const barrierName = "etcdpivot-audit-barrier"

// Audit records every revision of the published Service and Endpoints, through kube-apiserver.
type Audit struct {
	core    coreclient.CoreV1Interface
	etcd    *clientv3.Client
	cfg     *api.Cluster
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	revisions []Revision
	faults    []error
}

// Revision is one change to the Service or the Endpoints.
type Revision struct {
	ResourceVersion uint64
	Kind            string
	Deleted         bool
	Addresses       []string
}

// StartAudit begins to record. Start it before the objects are first published.
func (s *Sandbox) StartAudit(ctx context.Context) (a *Audit, err error) {
	a = &Audit{cfg: s.Config()}
	if a.core, err = coreclient.NewForConfig(s.RESTConfig()); err != nil {
		return nil, err
	}
	if a.etcd, err = s.Etcd(); err != nil {
		return nil, err
	}
	ctx, a.stop = context.WithCancel(ctx)
	// The barrier is in another namespace, so that it works while the published one is being deleted.
	for kind, open := range map[string]func(context.Context, metav1.ListOptions) (watch.Interface, error){
		"Service": a.core.Services("").Watch, "Endpoints": a.core.Endpoints("").Watch,
	} {
		w, err := open(ctx, metav1.ListOptions{})
		if err != nil {
			a.stop()
			return nil, errors.Join(err, a.etcd.Close())
		}
		a.running.Go(func() { a.follow(ctx, kind, w) })
	}
	return a, nil
}

func (a *Audit) follow(ctx context.Context, kind string, w watch.Interface) {
	defer w.Stop()
	for event := range w.ResultChan() {
		obj, ok := event.Object.(metav1.Object)
		if ok && obj.GetName() == barrierName && event.Type == watch.Added {
			return
		}
		if !ok || obj.GetNamespace() != a.cfg.Publish.Namespace || obj.GetName() != a.cfg.Publish.Name {
			continue
		}
		r := Revision{Kind: kind, Deleted: event.Type == watch.Deleted}
		r.ResourceVersion, _ = strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
		if endpoints, ok := obj.(*corev1.Endpoints); ok && !r.Deleted {
			for _, subset := range endpoints.Subsets {
				for _, addr := range subset.Addresses {
					r.Addresses = append(r.Addresses, addr.IP)
				}
			}
		}
		a.note([]Revision{r}, a.checkVoters(ctx, r))
	}
	a.note(nil, fmt.Errorf("the watch of each %s ended early, so revisions may be missing", kind))
}

func (a *Audit) note(revisions []Revision, fault error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.revisions, a.faults = append(a.revisions, revisions...), append(a.faults, fault)
}

// checkVoters asks etcd just after the revision. A voter never becomes a learner again, so a learner now was one then too.
func (a *Audit) checkVoters(ctx context.Context, r Revision) error {
	if len(r.Addresses) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := a.etcd.MemberList(ctx)
	for err != nil && wake.Sleep(ctx, 50*time.Millisecond) {
		list, err = a.etcd.MemberList(ctx)
	}
	if err != nil {
		return fmt.Errorf("the members at revision %d are unknown: %w", r.ResourceVersion, err)
	}
	for _, listed := range r.Addresses {
		addr, _ := netip.ParseAddr(listed)
		for _, m := range list.Members {
			if m.IsLearner && slices.Contains(m.PeerURLs, api.URL(addr, a.cfg.Ports.Peer)) {
				return fmt.Errorf("at revision %d the Endpoints list the learner %s", r.ResourceVersion, listed)
			}
		}
	}
	return nil
}

// Stop returns the revisions in order. Its error names each one at which
// the Endpoints had no Service, were empty, or listed a learner.
func (a *Audit) Stop(ctx context.Context) ([]Revision, error) {
	defer a.etcd.Close()
	defer a.stop()
	defer context.AfterFunc(ctx, a.stop)()
	meta, services := metav1.ObjectMeta{Name: barrierName}, a.core.Services(metav1.NamespaceDefault)
	_, err := services.Create(ctx, &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}}, metav1.CreateOptions{})
	if err == nil {
		_, err = a.core.Endpoints(metav1.NamespaceDefault).Create(ctx, &corev1.Endpoints{ObjectMeta: meta}, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, err
	}
	a.running.Wait()
	a.faults = append(a.faults, services.Delete(ctx, barrierName, metav1.DeleteOptions{}))

	// Both kinds are stored in one etcd, so their resource versions are comparable.
	slices.SortFunc(a.revisions, func(x, y Revision) int { return cmp.Compare(x.ResourceVersion, y.ResourceVersion) })
	exists := map[string]bool{}
	for _, r := range a.revisions {
		exists[r.Kind] = !r.Deleted
		if exists["Endpoints"] && !exists["Service"] {
			a.faults = append(a.faults, fmt.Errorf("at revision %d the Endpoints have no Service", r.ResourceVersion))
		}
		if r.Kind == "Endpoints" && !r.Deleted && len(r.Addresses) == 0 {
			a.faults = append(a.faults, fmt.Errorf("at revision %d the Endpoints are empty", r.ResourceVersion))
		}
	}
	return a.revisions, errors.Join(a.faults...)
}

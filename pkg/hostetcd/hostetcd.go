// Package hostetcd publishes the addresses of an etcd that runs outside the pod network:
// Endpoints, an EndpointSlice, a ConfigMap, and the headless Service that guards them.
//
// kube-controller-manager deletes Endpoints that have no Service, so the Service is created
// first and deleted last, and a finalizer keeps it until the Endpoints are gone.
package hostetcd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
)

// Names that other programs look for.
const (
	Finalizer           = "etcdpivot.io/guard-endpoints"
	BootstrapAnnotation = "alpha.installer.openshift.io/etcd-bootstrap"
	ClusterAnnotation   = "etcdpivot.io/cluster"
	ConfigMapName       = "etcd-endpoints"
)

// Client is the part of a Kubernetes clientset that is needed.
type Client interface {
	CoreV1() coreclient.CoreV1Interface
	DiscoveryV1() discoveryclient.DiscoveryV1Interface
}

type client struct {
	core      coreclient.CoreV1Interface
	discovery discoveryclient.DiscoveryV1Interface
}

func (c client) CoreV1() coreclient.CoreV1Interface                { return c.core }
func (c client) DiscoveryV1() discoveryclient.DiscoveryV1Interface { return c.discovery }

// NewClient returns a Client that does not log the deprecation warning of each Endpoints call.
func NewClient(cfg *rest.Config) (Client, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.WarningHandlerWithContext = rest.NoWarnings{}
	core, err := coreclient.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	discovery, err := discoveryclient.NewForConfig(cfg)
	return client{core, discovery}, err
}

// Config says where to publish.
type Config struct {
	Namespace, Name string
	// Cluster marks the objects, so that two clusters never write the same ones.
	Cluster string
	// Port is etcd's client port.
	Port uint16
}

// Member is a member of etcd.
type Member struct {
	ID      uint64
	Name    string
	Address netip.Addr
}

// Members is the content of the objects.
type Members struct {
	// Serving are the voters that clients may use. There must be at least one.
	Serving []Member
	// Nodes are the voters that will stay, whether or not they serve now.
	Nodes []Member
	// Bootstrap is the address of the bootstrap member for as long as it exists.
	Bootstrap netip.Addr
}

// ConflictError reports an object that this publisher does not own, and left unchanged.
type ConflictError struct {
	Kind, Namespace, Name string
	Reason                string
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%s %s/%s %s", e.Kind, e.Namespace, e.Name, e.Reason)
}

// Publisher keeps one set of objects. Run one at a time for a set.
type Publisher struct {
	cfg        Config
	namespaces coreclient.NamespaceInterface
	services   kind[*corev1.Service]
	endpoints  kind[*corev1.Endpoints]
	slices     kind[*discoveryv1.EndpointSlice]
	configMaps kind[*corev1.ConfigMap]

	mu sync.Mutex
	// known holds the UIDs of the objects that were ours when last seen, so that they stay ours if an edit strips their marks.
	known map[string]types.UID
}

// New returns a publisher. It makes no call.
func New(c Client, cfg Config) *Publisher {
	core, ns := c.CoreV1(), cfg.Namespace
	return &Publisher{
		cfg: cfg, namespaces: core.Namespaces(), known: map[string]types.UID{},
		services:   kind[*corev1.Service]{"Service", cfg.Name, core.Services(ns)},
		endpoints:  kind[*corev1.Endpoints]{"Endpoints", cfg.Name, core.Endpoints(ns)},
		slices:     kind[*discoveryv1.EndpointSlice]{"EndpointSlice", cfg.Name, c.DiscoveryV1().EndpointSlices(ns)},
		configMaps: kind[*corev1.ConfigMap]{"ConfigMap", ConfigMapName, core.ConfigMaps(ns)},
	}
}

// Sync updates the objects to match m. It writes nothing if they already do.
func (p *Publisher) Sync(ctx context.Context, m Members) error {
	if len(m.Serving) == 0 {
		return errors.New("no member serves, and the Endpoints must never be empty")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now, err := p.read(ctx)
	if err == nil {
		err = p.firstConflict(now)
	}
	if err != nil {
		return err
	}
	// A cluster IP cannot be removed by an update, so a Service that was given one is replaced like a deleted one.
	if svc := now.service; svc != nil && (svc.DeletionTimestamp != nil || len(svc.Spec.ClusterIPs) > 0 && svc.Spec.ClusterIP != corev1.ClusterIPNone) {
		if err := p.takeDownService(ctx, now); err != nil {
			return err
		}
		now.service, now.endpoints, now.slice = nil, nil, nil
	}
	svc, err := p.ensureService(ctx, now.service)
	if err != nil {
		return err
	}
	p.known[p.services.name] = svc.UID
	endpoints, err := p.endpoints.ensure(ctx, now.endpoints, &corev1.Endpoints{}, func(e *corev1.Endpoints) { p.shapeEndpoints(e, svc, m) })
	if err != nil {
		return err
	}
	p.known[p.endpoints.name] = endpoints.UID
	slice, err := p.slices.ensure(ctx, now.slice, &discoveryv1.EndpointSlice{}, func(s *discoveryv1.EndpointSlice) { p.shapeSlice(s, svc, m) })
	if err != nil {
		return err
	}
	p.known[p.slices.name] = slice.UID
	return p.ensureConfigMap(ctx, now.configMap, m)
}

func (p *Publisher) ensureConfigMap(ctx context.Context, old *corev1.ConfigMap, m Members) error {
	// An immutable ConfigMap cannot be made mutable again and would block every later change, so replace it.
	if old != nil && old.Immutable != nil && *old.Immutable {
		if err := p.configMaps.delete(ctx, old); err != nil {
			return err
		}
		old = nil
	}
	configMap, err := p.configMaps.ensure(ctx, old, &corev1.ConfigMap{}, func(c *corev1.ConfigMap) { p.shapeConfigMap(c, m) })
	if err == nil {
		p.known[p.configMaps.name] = configMap.UID
	}
	return err
}

func (p *Publisher) ensureService(ctx context.Context, old *corev1.Service) (*corev1.Service, error) {
	svc, err := p.services.ensure(ctx, old, &corev1.Service{}, p.shapeService)
	switch {
	case old == nil && apierrors.IsNotFound(err):
		ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: p.cfg.Namespace}}
		if _, err := p.namespaces.Create(ctx, ns, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, fmt.Errorf("creating the namespace %s: %w", p.cfg.Namespace, err)
		}
		return p.services.ensure(ctx, nil, &corev1.Service{}, p.shapeService)
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return nil, &ConflictError{"Service", p.cfg.Namespace, p.cfg.Name, "is not published again while its namespace is being deleted"}
	}
	return svc, err
}

// Withdraw deletes the objects, the Service last. Objects of another owner stay. They are no error,
// except for Endpoints that Kubernetes would delete with the Service.
func (p *Publisher) Withdraw(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, err := p.read(ctx)
	if err != nil {
		return err
	}
	if svc := now.service; svc != nil && p.owns(p.services.name, svc, nil) && now.endpoints != nil && !p.owns(p.endpoints.name, now.endpoints, svc) {
		return &ConflictError{"Endpoints", p.cfg.Namespace, p.cfg.Name, "belongs to someone else, and would be deleted with the Service; delete or rename it first"}
	}
	if now.configMap != nil && p.owns(p.configMaps.name, now.configMap, now.service) {
		if err := p.configMaps.delete(ctx, now.configMap); err != nil {
			return err
		}
	}
	return p.takeDownService(ctx, now)
}

// takeDownService deletes the objects in an order that never leaves Endpoints without a Service.
func (p *Publisher) takeDownService(ctx context.Context, now objects) error {
	svc := now.service
	ours := svc != nil && p.owns(p.services.name, svc, nil)
	if now.slice != nil && p.owns(p.slices.name, now.slice, svc) {
		if err := p.slices.delete(ctx, now.slice); err != nil {
			return err
		}
	}
	if e := now.endpoints; e != nil && p.owns(p.endpoints.name, e, svc) {
		if err := p.endpoints.delete(ctx, e); err != nil {
			return err
		}
		// A finalizer keeps them through their deletion, and they must not outlive the Service.
		if len(e.Finalizers) > 0 {
			return fmt.Errorf("the Endpoints %s/%s are held by the finalizer %s, and the Service stays until they are gone; if that lasts, remove the finalizer",
				p.cfg.Namespace, p.cfg.Name, e.Finalizers[0])
		}
	}
	if !ours {
		return nil
	}
	svc, err := p.services.ensure(ctx, svc, nil, func(s *corev1.Service) {
		s.Finalizers = slices.DeleteFunc(s.Finalizers, func(f string) bool { return f == Finalizer })
	})
	if err != nil {
		return err
	}
	return p.services.delete(ctx, svc)
}

// Watch calls changed whenever one of the objects may have changed, until ctx ends.
func (p *Publisher) Watch(ctx context.Context, changed func()) {
	var watching sync.WaitGroup
	for _, watch := range []func(context.Context, func()){p.services.watch, p.endpoints.watch, p.slices.watch, p.configMaps.watch} {
		watching.Go(func() { watch(ctx, changed) })
	}
	watching.Wait()
}

// Check makes one read, to tell whether the API can be used.
func (p *Publisher) Check(ctx context.Context) error {
	_, err := p.services.get(ctx)
	return err
}

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// published reaches the four objects.
type published struct {
	c          *Cluster
	Core       coreclient.CoreV1Interface
	Services   coreclient.ServiceInterface
	Endpoints  coreclient.EndpointsInterface
	Slices     discoveryclient.EndpointSliceInterface
	ConfigMaps coreclient.ConfigMapInterface
}

const HostEtcd = "host-etcd"

func (c *Cluster) Published() published {
	client, err := hostetcd.NewClient(c.RESTConfig())
	c.Must(err)
	core, ns := client.CoreV1(), c.Config().Publish.Namespace
	return published{c, core, core.Services(ns), core.Endpoints(ns), client.DiscoveryV1().EndpointSlices(ns), core.ConfigMaps(ns)}
}

// versions checks all four objects against etcd's members, and returns their resource versions.
func (p published) versions(status api.Status) ([]string, error) {
	ctx, get := p.c.Ctx, metav1.GetOptions{}
	svc, svcErr := p.Services.Get(ctx, HostEtcd, get)
	ep, epErr := p.Endpoints.Get(ctx, HostEtcd, get)
	sliceList, sliceErr := p.Slices.List(ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + HostEtcd})
	cm, cmErr := p.ConfigMaps.Get(ctx, "etcd-endpoints", get)
	if err := errors.Join(svcErr, epErr, sliceErr, cmErr); err != nil || len(sliceList.Items) != 1 || len(ep.Subsets) != 1 {
		return nil, errors.Join(err, errors.New("there is not one of each object"))
	}
	slice := sliceList.Items[0]
	var want, listed, sliced []string
	var bootstrap string
	nodes := map[string]string{}
	for _, m := range slices.SortedFunc(slices.Values(status.Members), func(a, b api.MemberStatus) int { return a.Address.Compare(b.Address) }) {
		if want = append(want, m.Address.String()); m.Name == api.BootstrapName {
			bootstrap = m.Address.String()
		} else {
			nodes[m.ID.String()] = m.Address.String()
		}
	}
	for _, addr := range ep.Subsets[0].Addresses {
		listed = append(listed, addr.IP)
	}
	for _, e := range slice.Endpoints {
		sliced = append(sliced, e.Addresses...)
	}
	port := svc.Spec.Ports[0]
	switch {
	case svc.Spec.ClusterIP != corev1.ClusterIPNone || len(svc.Spec.Selector) > 0 || port.Name != "etcd" || port.Port != 2379,
		!slices.Equal(svc.Finalizers, []string{"etcdpivot.io/guard-endpoints"}) || svc.DeletionTimestamp != nil:
		return nil, fmt.Errorf("the Service is %v", svc)
	case !slices.Equal(listed, want) || !metav1.IsControlledBy(ep, svc) || ep.Annotations["alpha.installer.openshift.io/etcd-bootstrap"] != bootstrap:
		return nil, fmt.Errorf("the Endpoints should list %v, and are %v", want, ep)
	case !slices.Equal(sliced, want) || !metav1.IsControlledBy(&slice, svc):
		return nil, fmt.Errorf("the EndpointSlice should list %v, and is %v", want, slice)
	case !maps.Equal(cm.Data, nodes):
		return nil, fmt.Errorf("the ConfigMap should hold %v, and holds %v", nodes, cm.Data)
	}
	return []string{svc.ResourceVersion, ep.ResourceVersion, slice.ResourceVersion, cm.ResourceVersion}, nil
}

func (p published) Match(status api.Status) (versions []string) {
	p.c.T.Helper()
	p.c.Eventually(func() (err error) {
		versions, err = p.versions(status)
		return err
	})
	return versions
}

// RestartControllers leaves an orphan for kube-controller-manager's sweep, which runs only at its
// start. The orphan's deletion is the control: it shows that the sweep ran, and what it does.
func (p published) RestartControllers() {
	p.c.T.Helper()
	c := p.c
	process, err := c.Process(sandbox.ControllerManager)
	c.Must(err)
	c.Must(process.Kill())
	orphan, err := p.Endpoints.Create(c.Ctx, &corev1.Endpoints{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "unguarded-"},
		Subsets:    []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: "10.77.0.5"}}}},
	}, metav1.CreateOptions{})
	c.Must(err)
	c.Must(c.StartKubernetes(c.Ctx))
	c.Eventually(func() error {
		if _, err := p.Endpoints.Get(c.Ctx, orphan.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("the Endpoints without a Service were not deleted"))
		}
		return nil
	})
}

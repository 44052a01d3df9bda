package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// published reaches the four objects.
type published struct {
	c          *cluster
	core       coreclient.CoreV1Interface
	services   coreclient.ServiceInterface
	endpoints  coreclient.EndpointsInterface
	slices     discoveryclient.EndpointSliceInterface
	configMaps coreclient.ConfigMapInterface
}

const hostEtcd = "host-etcd"

func (c *cluster) published() published {
	client, err := hostetcd.NewClient(c.RESTConfig())
	c.must(err)
	core, ns := client.CoreV1(), c.Config().Publish.Namespace
	return published{c, core, core.Services(ns), core.Endpoints(ns), client.DiscoveryV1().EndpointSlices(ns), core.ConfigMaps(ns)}
}

// versions checks all four objects against etcd's members, and returns their resource versions.
func (p published) versions(status api.Status) ([]string, error) {
	ctx, get := p.c.ctx, metav1.GetOptions{}
	svc, svcErr := p.services.Get(ctx, hostEtcd, get)
	ep, epErr := p.endpoints.Get(ctx, hostEtcd, get)
	sliceList, sliceErr := p.slices.List(ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + hostEtcd})
	cm, cmErr := p.configMaps.Get(ctx, "etcd-endpoints", get)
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

func (p published) match(status api.Status) (versions []string) {
	p.c.t.Helper()
	p.c.eventually(func() (err error) {
		versions, err = p.versions(status)
		return err
	})
	return versions
}

// restartControllers leaves an orphan for kube-controller-manager's sweep, which runs only at its
// start. The orphan's deletion is the control: it shows that the sweep ran, and what it does.
func (p published) restartControllers() {
	p.c.t.Helper()
	c := p.c
	process, err := c.Process(sandbox.ControllerManager)
	c.must(err)
	c.must(process.Kill())
	orphan, err := p.endpoints.Create(c.ctx, &corev1.Endpoints{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "unguarded-"},
		Subsets:    []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: "10.77.0.5"}}}},
	}, metav1.CreateOptions{})
	c.must(err)
	c.must(c.StartKubernetes(c.ctx))
	c.eventually(func() error {
		if _, err := p.endpoints.Get(c.ctx, orphan.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("Endpoints without a Service were not deleted"))
		}
		return nil
	})
}

func TestEndpointsNeverLackTheirService(t *testing.T) {
	c := start(t, sandbox.Options{HoldAt: api.StagePublishEndpoints, Configure: func(cfg *api.Cluster) { cfg.Bootstrap.Removal = api.RemovalManual }})
	p := c.published()
	audit, err := c.StartAudit(c.ctx)
	c.must(err)
	equal(t, "stage", c.says("does not exist yet").Stage, api.StagePublishEndpoints)
	p.restartControllers()

	c.must(c.WriteKubeconfig(c.Config().Publish.Kubeconfig))
	p.match(c.reach(api.StageScaleUp))
	p.restartControllers()

	// The Service goes while learners come.
	c.must(errors.Join(c.Resume(c.ctx), p.services.Delete(c.ctx, hostEtcd, metav1.DeleteOptions{})))
	p.match(c.says("etcdpivot release"))
	p.restartControllers()

	// Without a kubeconfig the bootstrap member cannot be taken off the Endpoints, which keeps the install in HandOver.
	kubeconfig := c.Config().Publish.Kubeconfig
	c.must(os.Remove(kubeconfig))
	c.must(p.configMaps.Delete(c.ctx, "etcd-endpoints", metav1.DeleteOptions{}))
	c.run("release")
	equal(t, "stage", c.says("the Endpoints may still list etcd-bootstrap").Stage, api.StageHandOver)
	p.restartControllers()

	c.must(c.WriteKubeconfig(kubeconfig))
	c.reach(api.StageRemoveBootstrap)
	p.restartControllers()
	p.match(c.healthy())
	p.restartControllers()

	c.changes(true, "unpublish")
	c.changes(false, "unpublish")
	revisions, err := audit.Stop(c.ctx)
	c.must(err)
	var deleted []string
	for _, r := range revisions {
		if r.Deleted {
			deleted = append(deleted, r.Kind)
		}
	}
	// Once for the deleted Service and once for unpublish: no restart of the controllers took anything.
	equal(t, "deletions", deleted, []string{"Endpoints", "Service", "Endpoints", "Service"})
	if _, err := p.configMaps.Get(c.ctx, "etcd-endpoints", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the ConfigMap after unpublish: %v", err)
	}
}

func TestPublishedObjectsAreRepairedAndOtherwiseLeftAlone(t *testing.T) {
	c := start(t, sandbox.Options{IPv6: true, Configure: with(func(cfg *api.Cluster) {
		cfg.Nodes[0].Name, cfg.Nodes[1].Name, cfg.Nodes[2].Name = "m1.example.test", "M2.Example.Test", "CP-3"
	})})
	p, status := c.published(), c.healthy()
	p.match(status)
	c.hasOnlyItsNodes()
	ep, err := p.endpoints.Get(c.ctx, hostEtcd, metav1.GetOptions{})
	c.must(err)
	for i, want := range []string{"m1-example-test", "m2-example-test", "cp-3"} {
		equal(t, "hostname", ep.Subsets[0].Addresses[i].Hostname, want)
	}

	remove := metav1.DeleteOptions{}
	patch := func(resource, name, body string) error {
		return p.core.RESTClient().Patch(types.MergePatchType).Namespace("kube-system").Resource(resource).Name(name).Body([]byte(body)).Do(c.ctx).Error()
	}
	for _, damage := range []func() error{
		func() error { return p.endpoints.Delete(c.ctx, hostEtcd, remove) },
		func() error { return p.slices.Delete(c.ctx, hostEtcd, remove) },
		func() error { return p.configMaps.Delete(c.ctx, "etcd-endpoints", remove) },
		func() error { return p.services.Delete(c.ctx, hostEtcd, remove) },
		func() error { return patch("endpoints", hostEtcd, `{"subsets":[{"addresses":[{"ip":"fd77::99"}]}]}`) },
		func() error {
			return patch("services", hostEtcd, `{"metadata":{"finalizers":null,"labels":null,"annotations":null}}`)
		},
		func() error { return patch("configmaps", "etcd-endpoints", `{"data":{"stray":"x"}}`) },
	} {
		c.must(damage())
		p.match(status)
	}

	c.eventually(func() error {
		events, err := p.core.Events("kube-system").List(c.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + hostEtcd})
		if err == nil && !containsAll(events.String(), "add CP-3 as a learner", "promote CP-3", "drain etcd-bootstrap", "remove etcd-bootstrap") {
			err = fmt.Errorf("steps are missing from the Events: %v", events)
		}
		return err
	})

	// Another host takes publishing over, and finds nothing to write.
	before := p.match(status)
	for _, h := range c.Nodes() {
		c.stop(h)
		c.must(h.Start())
		c.healthy()
	}
	after := p.match(status)
	equal(t, "versions of the Service and the ConfigMap", []string{after[0], after[3]}, []string{before[0], before[3]})
}

func TestForeignObjectsAreReportedAndLeftAlone(t *testing.T) {
	c := start(t, sandbox.Options{Nodes: 1, HoldAt: api.StagePublishEndpoints, Configure: func(cfg *api.Cluster) { cfg.Publish.Kubeconfig = "" }})
	p := c.published()
	theirs, err := p.services.Create(c.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: hostEtcd},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"app": "theirs"}},
	}, metav1.CreateOptions{})
	c.must(err)

	// Only the node is given a kubeconfig, and the file comes late.
	kubeconfig := c.Path("late", "kubeconfig")
	c.must(c.Host("cp-1").Start("--kubeconfig", kubeconfig))
	c.says(kubeconfig + " does not exist yet")
	c.must(c.WriteKubeconfig(kubeconfig))
	status := c.says("has a selector", "is left alone")
	equal(t, "stage", status.Stage, api.StagePublishEndpoints)
	now, err := p.services.Get(c.ctx, hostEtcd, metav1.GetOptions{})
	c.must(err)
	equal(t, "version of their Service", now.ResourceVersion, theirs.ResourceVersion)

	c.must(p.services.Delete(c.ctx, hostEtcd, metav1.DeleteOptions{}))
	p.match(c.healthy())
}

func TestMissingNamespaceIsCreatedAndCanBeDeleted(t *testing.T) {
	c := start(t, sandbox.Options{Nodes: 1, Configure: with(foundOnNode, func(cfg *api.Cluster) {
		cfg.Publish.Namespace = "etcd"
		// The least-privilege Role goes with its namespace.
		cfg.Publish.Kubeconfig = filepath.Join(cfg.Publish.Kubeconfig, "..", "..", "kube", "admin.kubeconfig")
	})})
	p, status := c.published(), c.healthy()
	p.match(status)
	old, err := p.core.Namespaces().Get(c.ctx, "etcd", metav1.GetOptions{})
	c.must(err)
	c.must(p.core.Namespaces().Delete(c.ctx, "etcd", metav1.DeleteOptions{}))
	c.eventually(func() error {
		if ns, err := p.core.Namespaces().Get(c.ctx, "etcd", metav1.GetOptions{}); err != nil || ns.UID == old.UID {
			return errors.Join(err, errors.New("the namespace has not been deleted and created again"))
		}
		return nil
	})
	p.match(status)
}

package core

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestEndpointsNeverLackTheirService(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{HoldAt: api.StagePublishEndpoints, Configure: func(cfg *api.Cluster) { cfg.Bootstrap.Removal = api.RemovalManual }})
	p := c.Published()
	audit, err := c.StartAudit(c.Ctx)
	c.Must(err)
	e2e.Equal(t, "stage", c.Says("does not exist yet").Stage, api.StagePublishEndpoints)
	p.RestartControllers()

	c.Must(c.WriteKubeconfig(c.Config().Publish.Kubeconfig))
	p.Match(c.Reach(api.StageScaleUp))
	p.RestartControllers()

	// The Service goes while learners come.
	c.Must(errors.Join(c.Resume(c.Ctx), p.Services.Delete(c.Ctx, e2e.HostEtcd, metav1.DeleteOptions{})))
	p.Match(c.Says("etcdpivot release"))
	p.RestartControllers()

	// Without a kubeconfig the bootstrap member cannot be taken off the Endpoints, which keeps the install in HandOver.
	kubeconfig := c.Config().Publish.Kubeconfig
	c.Must(os.Remove(kubeconfig))
	c.Must(p.ConfigMaps.Delete(c.Ctx, "etcd-endpoints", metav1.DeleteOptions{}))
	c.Run("release")
	e2e.Equal(t, "stage", c.Says("the Endpoints may still list etcd-bootstrap").Stage, api.StageHandOver)
	p.RestartControllers()

	c.Must(c.WriteKubeconfig(kubeconfig))
	c.Reach(api.StageRemoveBootstrap)
	p.RestartControllers()
	p.Match(c.Healthy())
	p.RestartControllers()

	c.Changes(true, "unpublish")
	c.Changes(false, "unpublish")
	revisions, err := audit.Stop(c.Ctx)
	c.Must(err)
	var deleted []string
	for _, r := range revisions {
		if r.Deleted {
			deleted = append(deleted, r.Kind)
		}
	}
	// Once for the deleted Service and once for unpublish: no restart of the controllers took anything.
	e2e.Equal(t, "deletions", deleted, []string{"Endpoints", "Service", "Endpoints", "Service"})
	if _, err := p.ConfigMaps.Get(c.Ctx, "etcd-endpoints", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the ConfigMap after unpublish: %v", err)
	}
}

func TestPublishedObjectsAreRepairedAndOtherwiseLeftAlone(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{IPv6: true, Configure: e2e.With(func(cfg *api.Cluster) {
		cfg.Nodes[0].Name, cfg.Nodes[1].Name, cfg.Nodes[2].Name = "m1.example.test", "M2.Example.Test", "CP-3"
	})})
	p, status := c.Published(), c.Healthy()
	p.Match(status)
	c.HasOnlyItsNodes()
	ep, err := p.Endpoints.Get(c.Ctx, e2e.HostEtcd, metav1.GetOptions{})
	c.Must(err)
	for i, want := range []string{"m1-example-test", "m2-example-test", "cp-3"} {
		e2e.Equal(t, "hostname", ep.Subsets[0].Addresses[i].Hostname, want)
	}

	remove := metav1.DeleteOptions{}
	patch := func(resource, name, body string) error {
		return p.Core.RESTClient().Patch(types.MergePatchType).Namespace("kube-system").Resource(resource).Name(name).Body([]byte(body)).Do(c.Ctx).Error()
	}
	for _, damage := range []func() error{
		func() error { return p.Endpoints.Delete(c.Ctx, e2e.HostEtcd, remove) },
		func() error { return p.Slices.Delete(c.Ctx, e2e.HostEtcd, remove) },
		func() error { return p.ConfigMaps.Delete(c.Ctx, "etcd-endpoints", remove) },
		func() error { return p.Services.Delete(c.Ctx, e2e.HostEtcd, remove) },
		func() error {
			return patch("endpoints", e2e.HostEtcd, `{"subsets":[{"addresses":[{"ip":"fd77::99"}]}]}`)
		},
		func() error {
			return patch("services", e2e.HostEtcd, `{"metadata":{"finalizers":null,"labels":null,"annotations":null}}`)
		},
		func() error { return patch("configmaps", "etcd-endpoints", `{"data":{"stray":"x"}}`) },
	} {
		c.Must(damage())
		p.Match(status)
	}

	c.Eventually(func() error {
		events, err := p.Core.Events("kube-system").List(c.Ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + e2e.HostEtcd})
		if err == nil && !e2e.ContainsAll(events.String(), "add CP-3 as a learner", "promote CP-3", "drain etcd-bootstrap", "remove etcd-bootstrap") {
			err = fmt.Errorf("steps are missing from the Events: %v", events)
		}
		return err
	})

	// Another host takes publishing over, and finds nothing to write.
	before := p.Match(status)
	for _, h := range c.Nodes() {
		c.Stop(h)
		c.Must(h.Start())
		c.Healthy()
	}
	after := p.Match(status)
	e2e.Equal(t, "versions of the Service and the ConfigMap", []string{after[0], after[3]}, []string{before[0], before[3]})
}

func TestForeignObjectsAreReportedAndLeftAlone(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Nodes: 1, HoldAt: api.StagePublishEndpoints, Configure: func(cfg *api.Cluster) { cfg.Publish.Kubeconfig = "" }})
	p := c.Published()
	theirs, err := p.Services.Create(c.Ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: e2e.HostEtcd},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"app": "theirs"}},
	}, metav1.CreateOptions{})
	c.Must(err)

	// Only the node is given a kubeconfig, and the file comes late.
	kubeconfig := c.Path("late", "kubeconfig")
	c.Must(c.Host("cp-1").Start("--kubeconfig", kubeconfig))
	c.Says(kubeconfig + " does not exist yet")
	c.Must(c.WriteKubeconfig(kubeconfig))
	status := c.Says("has a selector", "is left alone")
	e2e.Equal(t, "stage", status.Stage, api.StagePublishEndpoints)
	now, err := p.Services.Get(c.Ctx, e2e.HostEtcd, metav1.GetOptions{})
	c.Must(err)
	e2e.Equal(t, "version of their Service", now.ResourceVersion, theirs.ResourceVersion)

	c.Must(p.Services.Delete(c.Ctx, e2e.HostEtcd, metav1.DeleteOptions{}))
	p.Match(c.Healthy())
}

func TestMissingNamespaceIsCreatedAndCanBeDeleted(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, func(cfg *api.Cluster) {
		cfg.Publish.Namespace = "etcd"
		// The least-privilege Role goes with its namespace.
		cfg.Publish.Kubeconfig = filepath.Join(cfg.Publish.Kubeconfig, "..", "..", "kube", "admin.kubeconfig")
	})})
	p, status := c.Published(), c.Healthy()
	p.Match(status)
	old, err := p.Core.Namespaces().Get(c.Ctx, "etcd", metav1.GetOptions{})
	c.Must(err)
	c.Must(p.Core.Namespaces().Delete(c.Ctx, "etcd", metav1.DeleteOptions{}))
	c.Eventually(func() error {
		if ns, err := p.Core.Namespaces().Get(c.Ctx, "etcd", metav1.GetOptions{}); err != nil || ns.UID == old.UID {
			return errors.Join(err, errors.New("the namespace has not been deleted and created again"))
		}
		return nil
	})
	p.Match(status)
}

package e2e

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/pager"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// Database returns the generated database of that shape.
func Database(t *testing.T, shape livedin.Shape) *livedin.Database {
	t.Helper()
	db, err := livedin.Open(shape)
	if err != nil {
		t.Fatal(err)
	}
	return db
}

// LivedIn is Installed, with that database in the cluster.
func LivedIn(t *testing.T, db *livedin.Database, configure ...func(*api.Cluster)) *Cluster {
	t.Helper()
	c := Start(t, db.Options(sandbox.Options{NoKube: true, Configure: With(append(configure, FoundOnNode)...)}))
	c.Must(db.Start(c.Ctx, c.Sandbox))
	c.Healthy()
	return c
}

// HoldsDatabase reads each host's own copy.
func (c *Cluster) HoldsDatabase(db *livedin.Database, hosts ...*sandbox.Host) {
	c.T.Helper()
	for _, h := range hosts {
		if err := db.Verify(c.Ctx, c.EtcdOf(h)); err != nil {
			c.T.Errorf("on %s: %v", h.Name, err)
		}
	}
}

// UnderUsualLoad runs disrupt while the database's usual load goes through the gateway.
// Whatever else disrupt costs, the load's watches must see every acknowledged write.
func (c *Cluster) UnderUsualLoad(db *livedin.Database, seed uint64, disrupt func()) livedin.Report {
	c.T.Helper()
	mix := livedin.Usual
	mix.Seed = seed
	load, err := db.StartLoad(c.Ctx, c.EtcdOf(), mix)
	c.Must(err)
	disrupt()
	report := load.Stop()
	writes := report.Of(livedin.LeaseUpdate)
	if report.MissedEvents > 0 || writes.Failed() == len(writes.Requests) {
		c.T.Errorf("the load: %s", report)
	}
	return report
}

// KubernetesReads lists the database's objects through kube-apiserver, which must decrypt and decode each of them.
func (c *Cluster) KubernetesReads(db *livedin.Database) {
	c.T.Helper()
	client, err := metadata.NewForConfig(c.RESTConfig())
	c.Must(err)
	for resource, want := range map[schema.GroupVersionResource]int{
		{Version: "v1", Resource: "pods"}:                                 db.Shape.Pods,
		{Version: "v1", Resource: "events"}:                               db.Shape.Events,
		{Version: "v1", Resource: "secrets"}:                              db.Shape.Secrets,
		{Version: "v1", Resource: "configmaps"}:                           db.Shape.ConfigMaps,
		{Version: "v1", Resource: "nodes"}:                                db.Shape.Nodes,
		{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}: db.Shape.Nodes,
		{Group: "example.io", Version: "v1", Resource: "widgets"}:         db.Shape.Widgets,
	} {
		pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.Resource(resource).List(ctx, opts)
		})
		got := 0
		c.Must(pages.EachListItem(c.Ctx, metav1.ListOptions{}, func(runtime.Object) error {
			got++
			return nil
		}))
		// Kubernetes adds some objects of its own.
		if got < want {
			c.T.Errorf("kube-apiserver lists %d %s of %d", got, resource.Resource, want)
		}
	}
}

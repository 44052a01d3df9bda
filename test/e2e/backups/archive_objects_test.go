package backups

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

var objectsStay = flag.Duration("objects-stay", 10*time.Second, "how long the restored objects are left to kube-controller-manager")

const shop = `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: prices, namespace: shop}, data: {tea: "3"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: till, namespace: shop}, stringData: {pin: "1234"}}
---
{apiVersion: v1, kind: Service, metadata: {name: front, namespace: shop}, spec: {selector: {app: front}, ports: [{port: 80}]}}
---
{apiVersion: example.test/v1, kind: Shelf, metadata: {name: top, namespace: shop}, spec: {height: 9007199254740993}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: front, namespace: shop}
spec: {selector: {matchLabels: {app: front}}, template: {metadata: {labels: {app: front}}, spec: {containers: [{name: c, image: none}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: count, namespace: shop}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: none}]}}}
`

const shelves = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shelves.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {plural: shelves, kind: Shelf}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func TestRunbookBringsADeletedNamespaceBack(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving)})
	c.Archived(1)
	s := kubeShell{c, t.TempDir()}
	// The sandbox's own runs the garbage collector and the namespace controller.
	const workloads = `exec kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0 --controllers=deployment-controller,replicaset-controller,job-controller,serviceaccount-controller,root-ca-certificate-publisher-controller,endpoints-controller`
	_, err := c.Client().Spawn(sandbox.Command{Name: "workloads", Args: []string{"sh", "-c", workloads}, Env: s.env()})
	c.Must(err)
	s.write("shelves.yaml", shelves)
	s.write("made.yaml", "# The shop.\n"+shop)
	s.do("kubectl apply -f shelves.yaml; kubectl wait --for condition=Established -f shelves.yaml; kubectl apply -f made.yaml")
	const look = "kubectl get -f made.yaml -o jsonpath='{range .items[*]}{.kind} {.data} {.spec.height} {.spec.ports} {.metadata.deletionTimestamp};{end}'; " +
		"kubectl -n shop get configmap/kube-root-ca.crt endpoints/front -o name; kubectl -n shop get replicasets -o name"
	var before string
	c.Eventually(func() error {
		if before = s.sh(look).Stdout; !strings.Contains(before, "replicaset") {
			return fmt.Errorf("the namespace has %s", before)
		}
		return nil
	})
	c.Archived(c.Put("/mark"))
	healthy := time.Now().Format(time.RFC3339Nano)
	s.do("kubectl delete namespace shop")
	c.Archived(c.Put("/mark"))

	_, block, _ := strings.Cut(string(c.Shipped("docs/operate/objects.md")), "## Get a deleted namespace back")
	_, block, _ = strings.Cut(block, "```sh\n")
	block, _, _ = strings.Cut(block, "```")
	c.Expect(s.sh(strings.ReplaceAll(block, "-10m", healthy)), 0, "Skipped the objects that a controller owns")
	c.Expect(s.sh("! grep -E 'kind: Endpoints|kube-root-ca.crt' shop.yaml"), 0)
	time.Sleep(*objectsStay)
	c.Eventually(func() error {
		if after := s.sh(look).Stdout; after != before {
			return fmt.Errorf("it had %s, and has %s", before, after)
		}
		return nil
	})

	const sealed = "k8s:enc:aescbc:v1:key1:\x00\xff\n"
	stored, err := c.EtcdOf().Put(c.Ctx, "/registry/secrets/shop/sealed", sealed)
	c.Must(err)
	c.Archived(stored.Header.Revision)
	get := []string{"snapshot", "get", "--at", "latest", "/registry/secrets/shop/sealed"}
	c.Expect(c.Etcdpivot(c.Ctx, get...), 1, "encrypted at rest", "aescbc")
	e2e.Equal(t, "the raw value", c.Run(append(get, "-o", "raw")...), sealed)
	c.Expect(c.Etcdpivot(c.Ctx, append(get, "/registry/absent")...), 1, "has no key /registry/absent")
}

func TestNewHostsStartFromTheArchiveInS3(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving, func(cfg *api.Cluster) {
		cfg.Backup.Store = "s3://" + s3server.Bucket + "/a%20b"
	})})
	h, server := c.Nodes()[0], s3server.StartOn(t, c.Client())
	c.StartWith(h, server.Env()...)
	c.Must(c.Client().Start())
	c.Archived(1)
	revision := c.Put("/data/key")
	c.Archived(revision)
	want := dataAt(c, c.EtcdOf(h), 0)
	c.Must(errors.Join(h.Kill(), os.RemoveAll(h.DataDir()), os.RemoveAll(filepath.Join(h.Assets(), "state"))))

	restore := sandbox.Command{Args: []string{e2e.Binary, "restore", "--store", c.Config().Backup.Store, "--at", "latest", "--data-dir", h.DataDir()}, Env: append(h.Env(), server.Env()...)}
	c.Expect(h.Run(c.Ctx, restore), 0, fmt.Sprint("at revision ", revision))
	c.StartWith(h, server.Env()...)
	e2e.Equal(t, "the data", dataAt(c, c.EtcdOf(h), 0), want)
}

package backups

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const optionalGates = "--feature-gates=ClusterTrustBundle=true,CoordinatedLeaderElection=true,DRADeviceTaints=true," +
	"MutatingAdmissionPolicy=true,PodCertificateRequest=true,StorageVersionAPI=true,StorageVersionMigrator=true"

func TestEveryKindComesBackWithServerSideApply(t *testing.T) {
	roundTrip{prefix: "/registry/", apply: "kubectl apply --server-side"}.run(startKubeShell(t))
}

func TestEveryOptionalKindComesBackFromAnotherPrefixWithClientSideApply(t *testing.T) {
	s := startKubeShell(t, "--etcd-prefix=/clusters/one", "--runtime-config=api/all=true", optionalGates)
	roundTrip{prefix: "/clusters/one/", apply: "kubectl apply", optional: true}.run(s)
}

// roundTrip makes an object of every kind, deletes them, and applies the whole cluster from a snapshot.
type roundTrip struct {
	prefix, apply string
	// optional adds the kinds that are off by default.
	optional bool
}

func (r roundTrip) run(s kubeShell) {
	r.create(s)
	r.coverEveryKind(s)
	before := describeWanted(s)
	got := s.sh(fmt.Sprintf("etcdpivot snapshot get --from %s --prefix %s >all.yaml", s.saveSnapshot(), r.prefix))
	s.Must(got.Err())
	s.T.Log(got.Stderr)
	if strings.Contains(got.Stderr, "has no rules for") {
		s.T.Errorf("a kind lacks a decision: %s", got.Stderr)
	}

	// No kubelet is there to confirm that the Pods on a node have stopped.
	s.do(`kubectl delete --wait=false -f skipped.yaml -f wanted.yaml --ignore-not-found
		kubectl -n shop delete pods --all --force --wait=false`)
	s.prints("kubectl get -f wanted.yaml -f skipped.yaml --ignore-not-found -o name 2>/dev/null", "")
	s.do(r.apply + " -f all.yaml")

	time.Sleep(*objectsStay)
	s.prints(derivedObjects, wantDerived)
	s.prints("kubectl get -f skipped.yaml --ignore-not-found -o name", "")
	s.prints(claimPhases, wantClaimPhases)
	if diff := cmp.Diff(before, describeWanted(s)); diff != "" {
		s.T.Errorf("the objects differ (-before +after):\n%s", diff)
	}
	// A second apply is how custom resources follow their definitions. Kubernetes refuses it for a Pod with matchLabelKeys.
	s.do(r.apply + " -f all.yaml -l shift!=early")
	s.do(`token=$(kubectl -n shop get secret clerk-token -o jsonpath={.data.token} | base64 -d)
		kubectl --token "$token" -n shop get secret till`)
}

const (
	// derivedObjects counts what the controllers make, so that neither a missing object nor a second one passes.
	derivedObjects = `for kind in pods replicasets controllerrevisions endpoints endpointslices resourceclaims configmaps; do
		echo -n "$kind=$(kubectl -n shop get $kind -o name | grep -vc pod/mirror) "; done`
	wantDerived = "pods=9 replicasets=3 controllerrevisions=3 endpoints=3 endpointslices=4 resourceclaims=2 configmaps=2"

	claimPhases     = `kubectl -n shop get pvc -o jsonpath='{range .items[*]}{.metadata.name}={.status.phase}/{.spec.volumeName} {end}'`
	wantClaimPhases = "bare-scratch=Pending/ data-books-0=Bound/books stock=Bound/stock"
)

func (r roundTrip) create(s kubeShell) {
	for _, name := range []string{"wanted", "skipped"} {
		text := string(s.Shipped("test/e2e/backups/testdata/objects/" + name + ".yaml"))
		if r.optional {
			text += "---\n" + string(s.Shipped("test/e2e/backups/testdata/objects/"+name+"-optional.yaml"))
		}
		s.write(name+".yaml", text)
	}
	// The DaemonSet runs on one of the two nodes.
	s.do(`echo '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "worker", "labels": {"guarded": "yes"}}}' | kubectl create -f -`)
	s.do(r.apply + " -f wanted.yaml; " + r.apply + " -f skipped.yaml")
	s.prints(derivedObjects, wantDerived)
	s.prints(claimPhases, wantClaimPhases)
	s.do("kubectl -n shop rollout pause deployment paused")
	s.prints(`kubectl get clusterrole shop-all -o jsonpath='{.rules[0].resources[0]}'`, "pods")
}

// coverEveryKind fails if kube-apiserver stores a kind of which the test has no object.
func (r roundTrip) coverEveryKind(s kubeShell) {
	made := strings.Fields(s.do(`kubectl get -f wanted.yaml -f skipped.yaml -o jsonpath='{.items[*].kind}'`))
	stored := map[string]bool{}
	for line := range strings.Lines(s.do("kubectl api-resources --verbs=watch --no-headers")) {
		columns := strings.Fields(line)
		if !strings.Contains(line, "example.test") {
			stored[columns[len(columns)-1]] = true
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(stored)) {
		if !slices.Contains(made, kind) {
			s.T.Errorf("testdata/objects has no %s", kind)
		}
	}
	s.T.Logf("kube-apiserver stores %d built-in kinds.", len(stored))
}

// describeWanted returns the wanted objects by name, without what differs in any new object.
func describeWanted(s kubeShell) map[string]unstructured.Unstructured {
	var list unstructured.UnstructuredList
	s.Must(list.UnmarshalJSON([]byte(s.do("kubectl get -f wanted.yaml -o json"))))
	described := map[string]unstructured.Unstructured{}
	for _, o := range list.Items {
		name := o.GetKind() + "/" + o.GetName()
		// These are made from the UID, or generated at random.
		text, err := o.MarshalJSON()
		text = []byte(tokenVolumeName.ReplaceAllString(strings.ReplaceAll(string(text), string(o.GetUID()), "UID"), "TOKEN"))
		s.Must(errors.Join(err, o.UnmarshalJSON(text)))
		fresh := []string{
			"metadata resourceVersion", "metadata creationTimestamp", "metadata generation",
			"metadata annotations kubectl.kubernetes.io/last-applied-configuration",
		}
		if o.GetKind() != "Shelf" {
			fresh = append(fresh, "status")
		}
		for _, path := range append(fresh, freshFields[name]...) {
			unstructured.RemoveNestedField(o.Object, strings.Fields(path)...)
		}
		if len(o.GetAnnotations()) == 0 {
			o.SetAnnotations(nil)
		}
		described[name] = o
	}
	return described
}

var tokenVolumeName = regexp.MustCompile(`kube-api-access-\w+`)

// freshFields are those that Kubernetes must set again, to another value.
var freshFields = map[string][]string{
	"Service/front":               {"spec clusterIP", "spec clusterIPs"},
	"Service/manual":              {"spec clusterIP", "spec clusterIPs"},
	"Secret/clerk-token":          {"data token", "metadata annotations kubernetes.io/service-account.uid"},
	"PersistentVolume/stock":      freshBinding,
	"PersistentVolume/books":      freshBinding,
	"PersistentVolumeClaim/stock": {boundByController},
}

// boundByController is missing from a pair that names each other from the start.
const boundByController = "metadata annotations pv.kubernetes.io/bound-by-controller"

var freshBinding = []string{"spec claimRef uid", "spec claimRef resourceVersion", boundByController}

package backups

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// runCases runs them one after another in one cluster, each in a namespace of its own.
func runCases(t *testing.T, cases map[string]func(kubeShell)) {
	s := startKubeShell(t)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) { run(s.in(t)) })
	}
}

func TestObjectsComeBackWithOneApply(t *testing.T) {
	runCases(t, map[string]func(kubeShell){
		"finished work does not run again":             finishedWorkStaysAway,
		"what an operator owned comes back":            operatorsObjectsComeBack,
		"an account comes before its Pod and token":    accountComesFirst,
		"only automatic addresses and ports are fresh": automaticAddressesAreFresh,
	})
}

func TestObjectsThatNeedMoreThanAnApplyAreNamed(t *testing.T) {
	runCases(t, map[string]func(kubeShell){
		"a definition and its resources are in served versions": definitionsAreServed,
		"a retained volume binds again":                         retainedVolumeBindsAgain,
		"a point inside a namespace's deletion":                 pointInsideNamespaceDeletion,
		"a point between the deletions of objects":              pointBetweenDeletions,
		"a value that cannot be read whole":                     unreadableValuesFail,
	})
}

const oneContainer = "restartPolicy: Never, containers: [{name: c, image: none}]"

func finishedWorkStaysAway(s kubeShell) {
	s.namespace("finished", `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {template: {spec: {`+oneContainer+`}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: running}, spec: {template: {spec: {`+oneContainer+`}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: yearly}, spec: {schedule: "@yearly", suspend: true, jobTemplate: {spec: {template: {spec: {`+oneContainer+`}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {`+oneContainer+`}}`)
	s.prints("kubectl -n finished get pods -l job-name=migrate -o name | wc -l", "1")
	s.do(`kubectl -n finished create job by-cron --from cronjob/yearly
		kubectl -n finished patch pod/once $(kubectl -n finished get pods -l job-name=migrate -o name) \
			--subresource status -p '{"status": {"phase": "Succeeded"}}'
		kubectl -n finished wait --for condition=Complete job/migrate`)
	said := s.getAndDelete("finished")
	e2e.Equal(s.T, "what came back", s.do("kubectl apply -f finished.yaml -o name | grep -E '^(job|pod|cronjob)'"),
		"job.batch/running\ncronjob.batch/yearly\n")
	s.Expect(said, 0, "finished", "/registry/jobs/finished/migrate", "/registry/pods/finished/once")
}

func operatorsObjectsComeBack(s kubeShell) {
	s.namespace("operated", `{apiVersion: example.test/v1, kind: Shelf, metadata: {name: top}}`)
	uid := s.do("kubectl -n operated get shelf top -o jsonpath={.metadata.uid}")
	owned := `metadata: {name: owned, ownerReferences: [{apiVersion: example.test/v1, kind: Shelf, name: top, controller: true, uid: "` + uid + `"}]}`
	s.write("owned.yaml", `# What the operator made.
{apiVersion: v1, kind: Secret, `+owned+`, stringData: {password: generated}}
---
{apiVersion: v1, kind: Pod, `+owned+`, spec: {`+oneContainer+`}}
---
{apiVersion: batch/v1, kind: Job, `+owned+`, spec: {template: {spec: {`+oneContainer+`}}}}`)
	s.do("kubectl -n operated create -f owned.yaml")
	s.getAndDelete("operated")
	s.do("kubectl apply --server-side -f operated.yaml; kubectl -n operated get -f owned.yaml")
	e2e.Equal(s.T, "the password", s.do("kubectl -n operated get secret owned -o jsonpath={.data.password} | base64 -d"), "generated")
}

func accountComesFirst(s kubeShell) {
	s.namespace("accounts", `{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: token, annotations: {kubernetes.io/service-account.name: robot}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {serviceAccountName: robot, `+oneContainer+`}}
---
{apiVersion: v1, kind: Pod, metadata: {name: plain}, spec: {`+oneContainer+`}}`)
	s.write("binding.json", `{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "bare"}, "target": {"name": "gone"}}`)
	s.do(`kubectl -n accounts debug bare --image none --profile general
		kubectl create --raw /api/v1/namespaces/accounts/pods/bare/binding -f binding.json`)
	s.do(fmt.Sprintf(`etcdpivot snapshot get --from %s -n accounts >accounts.yaml
		kubectl -n accounts delete pods --all --force; kubectl delete namespace accounts
		kubectl apply -f accounts.yaml`, s.saveSnapshot()))
	e2e.Equal(s.T, "the node", s.do("kubectl -n accounts get pod bare -o jsonpath={.spec.nodeName}"), "")
	s.prints(`kubectl --token "$(kubectl -n accounts get secret token -o jsonpath={.data.token} | base64 -d)" \
		auth whoami -o jsonpath={.status.userInfo.username}`, "system:serviceaccount:accounts:robot")
}

func automaticAddressesAreFresh(s kubeShell) {
	const service = `{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, %s}}`
	const allocated = `-o jsonpath='clusterIP: {.spec.clusterIP}, healthCheckNodePort: {.spec.healthCheckNodePort}, ` +
		`ports: [{"{"}port: 80, nodePort: {.spec.ports[0].nodePort}{"}"}]'`
	const chosen = "clusterIP: 10.96.0.50, healthCheckNodePort: 30051, ports: [{port: 80, nodePort: 30050}]"
	s.namespace("addresses", fmt.Sprintf(service, "automatic", "ports: [{port: 80}]"))
	s.do(fmt.Sprintf("echo '---\n"+service+"' | kubectl -n addresses create -f -", "chosen", chosen))
	taken := s.do("kubectl -n addresses get service automatic " + allocated)
	s.getAndDelete("addresses")
	s.namespace("newcomer", fmt.Sprintf(service, "newcomer", taken))
	s.do("kubectl apply --server-side -f addresses.yaml; kubectl -n addresses get service automatic")
	e2e.Equal(s.T, "the chosen values", s.do("kubectl -n addresses get service chosen "+allocated), chosen)
}

func definitionsAreServed(s kubeShell) {
	const version = "{name: %s, served: %t, storage: %[2]t, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}"
	define := func(current string) {
		s.write("jars.yaml", fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: jars.pantry.test}
spec: {group: pantry.test, scope: Namespaced, names: {plural: jars, kind: Jar}, versions: [%s, %s]}`,
			fmt.Sprintf(version, "v1alpha1", current == "v1alpha1"), fmt.Sprintf(version, "v1", current == "v1")))
		s.do("kubectl apply -f jars.yaml; kubectl wait --for condition=Established -f jars.yaml")
	}
	define("v1alpha1")
	s.namespace("pantry", `{apiVersion: pantry.test/v1alpha1, kind: Jar, metadata: {name: honey}, spec: {grams: 500}}`)
	define("v1")
	get := "etcdpivot snapshot get --from " + s.saveSnapshot()
	s.do("kubectl delete -f jars.yaml; rm -r .kube/cache")
	const key = "/registry/apiextensions.k8s.io/customresourcedefinitions/jars.pantry.test"
	s.do(get + " " + key + " | kubectl apply -f -; kubectl wait --for condition=Established -f jars.yaml")
	s.do(get + " -n pantry | kubectl apply --server-side -f -")
	e2e.Equal(s.T, "the jar", s.do("kubectl -n pantry get jar honey -o jsonpath={.spec.grams}"), "500")

	s.Expect(s.sh(get+" "+key+" /registry/pantry.test/jars/pantry/honey >both.yaml"), 0, "apply the output again")
	s.do("kubectl delete -f jars.yaml; rm -r .kube/cache")
	s.Expect(s.sh("kubectl apply --server-side -f both.yaml"), 1, "ensure CRDs are installed first")
	s.do(`kubectl wait --for condition=Established -f jars.yaml
		kubectl apply --server-side -f both.yaml; kubectl -n pantry get jar honey`)
}

func retainedVolumeBindsAgain(s kubeShell) {
	s.namespace("cellar", `{apiVersion: v1, kind: PersistentVolume, metadata: {name: wine}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /wine}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: wine}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	const phase = "kubectl -n cellar get pvc wine -o jsonpath={.status.phase}"
	s.prints(phase, "Bound")
	said := s.getAndDelete("cellar").Stderr
	s.do("kubectl apply --server-side -f cellar.yaml")
	cure := regexp.MustCompile(`kubectl patch .*`).FindString(said)
	if cure == "" {
		s.T.Fatalf("no command frees the volume: %s", said)
	}
	s.do(cure)
	s.prints(phase, "Bound")
}

// namedRevision returns the point that a warning names.
func namedRevision(s kubeShell, said string) string {
	s.T.Helper()
	found := regexp.MustCompile(`last point before it is --revision (\d+)`).FindStringSubmatch(said)
	if found == nil {
		s.T.Fatalf("no point is named: %s", said)
	}
	return found[1]
}

func pointInsideNamespaceDeletion(s kubeShell) {
	s.namespace("half", `{apiVersion: v1, kind: ConfigMap, metadata: {name: quick}}
---
{apiVersion: v1, kind: Secret, metadata: {name: slow, finalizers: [example.test/hold]}}`)
	s.now()
	snapshots := s.Path("without-archive")
	s.Run("snapshot", "save", "--store", snapshots)
	before := s.SnapshotReport("verify", "--store", snapshots).Revision
	changes := s.EtcdOf().Watch(s.Ctx, "/registry/namespaces/half", clientv3.WithRev(s.Put("/mark")))
	s.do("kubectl delete namespace half --wait=false")
	first := <-changes
	s.Must(cmp.Or(first.Err(), s.Ctx.Err()))
	began := first.Events[0].Kv.ModRevision
	s.do("kubectl wait --for condition=NamespaceFinalizersRemaining namespace/half")
	inside := fmt.Sprint("etcdpivot snapshot get --revision ", s.now())
	for _, get := range []string{
		inside + " -n half",
		inside + " --prefix /registry/configmaps/half/",
		inside + " --prefix /registry/configmaps/",
		"etcdpivot snapshot get -n half --from " + s.saveSnapshot(),
	} {
		result := s.sh(get + " >/dev/null")
		s.Expect(result, 1, "inside the deletion", "/registry/namespaces/half")
		e2e.Equal(s.T, "the point that "+get+" names", namedRevision(s, result.Stderr), fmt.Sprint(began-1))
	}
	s.Expect(s.sh(fmt.Sprint("etcdpivot snapshot get -n half --revision ", began-1)), 0, "name: quick", "name: slow")
	s.Expect(s.sh(inside+" -n default"), 0)

	// A store without an archive has only its snapshots to go back to.
	s.Run("snapshot", "save", "--store", snapshots)
	s.Expect(s.sh("etcdpivot snapshot get -n half --at latest --store "+snapshots), 1, "inside the deletion", fmt.Sprint("the snapshot of revision ", before))
}

func pointBetweenDeletions(s kubeShell) {
	var made []string
	for _, name := range []string{"a", "b", "c", "d"} {
		made = append(made, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}}")
	}
	s.namespace("sweep", strings.Join(made, "\n---\n"))
	s.now()
	changes := s.EtcdOf().Watch(s.Ctx, "/registry/configmaps/sweep/", clientv3.WithPrefix(), clientv3.WithRev(s.Put("/mark")))
	s.do("kubectl -n sweep delete configmaps a b c d --wait=false")
	var deleted []int64
	for len(deleted) < len(made) {
		reply := <-changes
		s.Must(cmp.Or(reply.Err(), s.Ctx.Err()))
		for _, event := range reply.Events {
			deleted = append(deleted, event.Kv.ModRevision)
		}
	}
	s.now()
	get := "etcdpivot snapshot get -n sweep --revision "
	before := namedRevision(s, s.sh(fmt.Sprint(get, deleted[1])).Stderr)
	e2e.Equal(s.T, "the point", before, fmt.Sprint(deleted[0]-1))
	whole := s.sh(get + before)
	s.Expect(whole, 0, "name: a", "name: d")
	e2e.Equal(s.T, "a warning at the point before", strings.Contains(whole.Stderr, "Warning"), false)
}

func unreadableValuesFail(s kubeShell) {
	newer := corev1.ConfigMap{}
	newer.Name, newer.Namespace = "newer", "unreadable"
	raw, err := newer.Marshal()
	s.Must(err)
	envelope := runtime.Unknown{
		TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		Raw:      protowire.AppendString(protowire.AppendTag(raw, 99, protowire.BytesType), "hunter2"),
	}
	value, err := envelope.Marshal()
	s.Must(err)
	// The keys lie outside kube-apiserver's prefix, since it could list no ConfigMap beside a damaged one.
	for name, value := range map[string]string{"newer": "k8s\x00" + string(value), "damaged": "k8s\x00hunter2", "text": "hunter2"} {
		key := "/other/configmaps/unreadable/" + name
		_, err := s.EtcdOf().Put(s.Ctx, key, value)
		s.Must(err)
		result := s.sh("etcdpivot snapshot get --prefix " + key + " --from " + s.saveSnapshot())
		if result.ExitCode != 1 || !strings.Contains(result.Stderr, key) || strings.Contains(result.Stdout+result.Stderr, "hunter2") {
			s.T.Errorf("%s gives exit code %d: %s%s", key, result.ExitCode, result.Stdout, result.Stderr)
		}
	}
}

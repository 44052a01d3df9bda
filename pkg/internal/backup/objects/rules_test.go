package objects

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func ownedBy(apiVersion, kind string) string {
	return fmt.Sprintf("metadata: {name: x, namespace: shop, ownerReferences: [{apiVersion: %s, kind: %s, name: o, controller: true}]}", apiVersion, kind)
}

func jars(versions, more string) stored {
	return stored{definitionsDir + "/jars.pantry.test": `{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition,
		metadata: {name: jars.pantry.test}, spec: {group: pantry.test, scope: Namespaced, names: {plural: jars, kind: Jar},
		versions: ` + versions + more + `}}`}
}

func with(s stored, key, value string) stored {
	all := stored{key: value}
	maps.Copy(all, s)
	return all
}

const (
	inShop = "metadata: {name: x, namespace: shop}"
	jar    = "{apiVersion: pantry.test/v1alpha1, kind: Jar, " + inShop + ", status: {full: true}}"
	jarKey = "pantry.test/jars/shop/x"
)

func TestEachObjectHasItsFate(t *testing.T) {
	const account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop}%s}"
	const managedEndpoints = "{apiVersion: v1, kind: Endpoints, metadata: {name: x, namespace: shop, labels: {endpoints.kubernetes.io/managed-by: endpoint-controller}}}"
	controllerRuns := stored{"serviceaccounts/kube-system/default": "{apiVersion: v1, kind: ServiceAccount}"}
	service := func(spec string) stored {
		return stored{"services/specs/shop/x": "{apiVersion: v1, kind: Service, spec: " + spec + "}"}
	}
	for name, test := range map[string]struct {
		value  string
		beside stored
		want   fate
	}{
		"a ReplicaSet's Pod":               {"{apiVersion: v1, kind: Pod, " + ownedBy("apps/v1", "ReplicaSet") + "}", nil, derived},
		"a Pod of a namesake of Job":       {"{apiVersion: v1, kind: Pod, " + ownedBy("batch.example.test/v1", "Job") + "}", nil, wanted},
		"a failed Pod":                     {"{apiVersion: v1, kind: Pod, status: {phase: Failed}}", nil, finished},
		"an operator's ReplicaSet":         {"{apiVersion: apps/v1, kind: ReplicaSet, " + ownedBy("example.test/v1", "Deployment") + "}", nil, wanted},
		"a Deployment's ConfigMap":         {"{apiVersion: v1, kind: ConfigMap, " + ownedBy("apps/v1", "Deployment") + "}", nil, wanted},
		"a StatefulSet's claim":            {"{apiVersion: v1, kind: PersistentVolumeClaim, " + ownedBy("apps/v1", "StatefulSet") + "}", nil, wanted},
		"a custom resource's own":          {"{apiVersion: example.test/v1, kind: Pod, " + ownedBy("apps/v1", "ReplicaSet") + "}", nil, wanted},
		"a CronJob's Job":                  {"{apiVersion: batch/v1, kind: Job, " + ownedBy("batch/v1", "CronJob") + "}", nil, derived},
		"a failed Job":                     {`{apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Failed, status: "True"}]}}`, nil, finished},
		"a Job that is about to fail":      {`{apiVersion: batch/v1, kind: Job, status: {conditions: [{type: FailureTarget, status: "True"}]}}`, nil, finished},
		"a suspended Job":                  {`{apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Suspended, status: "True"}]}}`, nil, wanted},
		"Endpoints from before the label":  {"{apiVersion: v1, kind: Endpoints, " + inShop + "}", service("{selector: {a: b}}"), derived},
		"Endpoints whose selector is gone": {managedEndpoints, service("{}"), wanted},
		"Endpoints whose Service is gone":  {managedEndpoints, nil, derived},
		"an unchanged default account":     {fmt.Sprintf(account, ""), controllerRuns, derived},
		"one that no controller makes":     {fmt.Sprintf(account, ""), nil, wanted},
		"one with a pull secret":           {fmt.Sprintf(account, ", imagePullSecrets: [{name: s}]"), controllerRuns, wanted},
		"one with a token": {fmt.Sprintf(account, ""), with(controllerRuns, "secrets/shop/t", `{apiVersion: v1, kind: Secret,
			type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: default}}}`), wanted},
		"a FlowSchema that a user took over": {`{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema,
			metadata: {annotations: {apf.kubernetes.io/autoupdate-spec: "false"}}}`, nil, wanted},
	} {
		const key = "/registry/things/shop/x"
		s := with(test.beside, key, test.value)
		p := s.plan(t, Selection{Prefix: key})
		got := map[fate]int{wanted: len(p.Keys()), derived: len(p.Derived), finished: len(p.Finished)}
		if got[test.want] != 1 {
			t.Errorf("%s: want fate %d, got %v and %v", name, test.want, got, p.Unreadable)
		}
		equal(t, name+", when named", s.plan(t, Selection{Keys: []string{key}}).Keys(), key)
	}
}

func managed(manager, fields string) string {
	return "metadata: {managedFields: [{manager: " + manager + `, fieldsV1: {"f:spec": ` + fields + "}}]}"
}

func TestManifestsHaveWhatTheUserChose(t *testing.T) {
	const allocated = `spec: {clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1, "fd00::1"],
		ports: [{port: 53, protocol: TCP, nodePort: 30001}, {port: 53, protocol: UDP, nodePort: 30002}]}`
	const claim = "{apiVersion: v1, kind: PersistentVolumeClaim, spec: {volumeName: v}}"
	served := func(versions ...string) stored {
		s := stored{}
		for _, v := range versions {
			s[apiServicesDir+"/"+v] = "{}"
		}
		return s
	}
	for name, test := range map[string]struct {
		value  string
		beside stored
		// want has the expected YAML by path, where null means absent.
		want map[string]string
	}{
		"a chosen address and one chosen port": {
			"{apiVersion: v1, kind: Service, " + allocated + ", " +
				managed("helm", `{"f:clusterIP": {}, "f:ports": {'k:{"port":53,"protocol":"UDP"}': {"f:nodePort": {}}}}`) + "}", nil,
			map[string]string{"spec.clusterIPs": "[10.0.0.1]",
				"spec.ports": "[{port: 53, protocol: TCP, targetPort: 0}, {port: 53, protocol: UDP, targetPort: 0, nodePort: 30002}]"}},
		"choices that only the annotation shows": {
			`{apiVersion: v1, kind: Service, metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration:
				'{"spec": {"clusterIP": "", "ports": [{"nodePort": 30001}]}}'}}, ` + allocated + "}", nil,
			map[string]string{"spec.clusterIP": "null", "metadata.annotations": "null",
				"spec.ports": "[{port: 53, protocol: TCP, targetPort: 0, nodePort: 30001}, {port: 53, protocol: UDP, targetPort: 0}]"}},
		"fields that the server gave a manager": {
			"{apiVersion: v1, kind: Service, " + allocated + ", " + managed("before-first-apply", `{"f:clusterIP": {}}`) + "}", nil,
			map[string]string{"spec.clusterIP": "null", "spec.clusterIPs": "null"}},
		"a released volume": {
			"{apiVersion: v1, kind: PersistentVolume, spec: {claimRef: {name: c, uid: u}}, status: {phase: Released}}", nil,
			map[string]string{"spec.claimRef": "{name: c, uid: u}"}},
		"a claim without a class": {claim, nil, map[string]string{"spec.storageClassName": "null"}},
		"one that is older than the default class": {claim, stored{"storageclasses/s": `{apiVersion: storage.k8s.io/v1, kind: StorageClass,
			metadata: {annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`}, map[string]string{"spec.storageClassName": `""`}},
		"finalizers": {
			`{apiVersion: v1, kind: Secret, metadata: {deletionTimestamp: "2025-01-15T06:00:00Z",
				finalizers: [foregroundDeletion, example.test/hold, kubernetes.io/pvc-protection]}}`, nil,
			map[string]string{"metadata": "{name: x, finalizers: [example.test/hold]}"}},
		"a Job's own selector": {
			"{apiVersion: batch/v1, kind: Job, spec: {manualSelector: true, selector: {matchLabels: {a: b}}}}", nil,
			map[string]string{"spec.selector": "{matchLabels: {a: b}}"}},
		"an old CronJob": {
			"{apiVersion: batch/v1beta1, kind: CronJob, spec: {schedule: '@daily'}}", nil,
			map[string]string{"apiVersion": "batch/v1", "spec.schedule": "'@daily'"}},
		"an old budget that selects nothing": {
			"{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, spec: {minAvailable: 1, selector: {}}}", nil,
			map[string]string{"apiVersion": "policy/v1", "spec": "{minAvailable: 1}"}},
		"an old Ingress": {
			`{apiVersion: extensions/v1beta1, kind: Ingress, spec: {backend: {serviceName: a, servicePort: 80},
				rules: [{http: {paths: [{backend: {serviceName: b, servicePort: web}}]}}]}}`, nil,
			map[string]string{"apiVersion": "networking.k8s.io/v1", "spec": `{defaultBackend: {service: {name: a, port: {number: 80}}},
				rules: [{http: {paths: [{pathType: ImplementationSpecific, backend: {service: {name: b, port: {name: web}}}}]}}]}`}},
		"an old ResourceClaim": {
			"{apiVersion: resource.k8s.io/v1beta1, kind: ResourceClaim, spec: {devices: {requests: [{name: r, deviceClassName: c}]}}}", nil,
			map[string]string{"apiVersion": "resource.k8s.io/v1", "spec.devices.requests": "[{name: r, exactly: {deviceClassName: c}}]"}},
		"a cluster without the stable version": {
			"{apiVersion: resource.k8s.io/v1beta1, kind: DeviceClass}", served("v1beta1.resource.k8s.io"),
			map[string]string{"apiVersion": "resource.k8s.io/v1beta1"}},
		"a young kind": {
			"{apiVersion: admissionregistration.k8s.io/v1alpha1, kind: MutatingAdmissionPolicy}",
			served("v1."+admissionGroup, "v1beta1."+admissionGroup), map[string]string{"apiVersion": admissionGroup + "/v1beta1"}},
		"a definition from before pruning": {
			`{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, spec: {version: v1,
				validation: {openAPIV3Schema: {properties: {spec: {type: object, nullable: true, default: {a: null}}}}}}}`, nil,
			map[string]string{"apiVersion": "apiextensions.k8s.io/v1", "spec.preserveUnknownFields": "null",
				"spec.versions": `[{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true,
					properties: {spec: {type: object, nullable: true, default: {a: null}, x-kubernetes-preserve-unknown-fields: true}}}}}]`}},
		"a resource in a version that is served": {
			jar, jars("[{name: v1alpha1, served: true}, {name: v1, served: true, storage: true}]", ""),
			map[string]string{"apiVersion": "pantry.test/v1alpha1", "status": "{full: true}"}},
		"one in a version that is not": {
			jar, jars("[{name: v1alpha1, storage: true}, {name: v1beta1, served: true}, {name: v1, served: true}]", ", subresources: {status: {}}"),
			map[string]string{"apiVersion": "pantry.test/v1", "status": "null"}},
	} {
		const key = "/registry/" + jarKey
		p := with(test.beside, key, test.value).plan(t, Selection{Keys: []string{key}})
		manifest := manifests(t, p)[key]
		if manifest == nil {
			t.Errorf("%s: %v", name, p.Unreadable)
			continue
		}
		for path, text := range test.want {
			field, _, _ := unstructured.NestedFieldNoCopy(manifest.Object, strings.Split(path, ".")...)
			if got, want := string(must(json.Marshal(field))), string(must(yaml.YAMLToJSON([]byte(text)))); got != want {
				t.Errorf("%s: %s is %s, not %s", name, path, got, want)
			}
		}
	}
}

func TestAServiceWithChosenValuesComesBeforeTheOthers(t *testing.T) {
	p := stored{
		"services/specs/shop/a": "{apiVersion: v1, kind: Service, spec: {clusterIP: 10.0.0.1}}",
		"services/specs/shop/b": "{apiVersion: v1, kind: Service, spec: {clusterIP: 10.0.0.2}, " + managed("helm", `{"f:clusterIP": {}}`) + "}",
	}.plan(t, everything)
	equal(t, "the order", p.Keys(), "/registry/services/specs/shop/b", "/registry/services/specs/shop/a")
}

func TestABuiltInKindWithoutADecisionIsNamed(t *testing.T) {
	p := stored{"bindings/shop/x": "{apiVersion: v1, kind: Binding}"}.plan(t, everything)
	if len(p.Notes) != 1 || !strings.Contains(p.Notes[0], "has no rules for") {
		t.Errorf("the notes are %q", p.Notes)
	}
}

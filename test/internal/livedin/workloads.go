package livedin

import (
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const podsPerReplicaSet = 10

func (s *Shape) replicaSets() int { return s.Pods/podsPerReplicaSet + 1 }

var (
	replicaSets = &resource{"/registry/replicasets/", identifyReplicaSet, encodeReplicaSet}
	pods        = &resource{Pods, identifyPod, encodePod}
	events      = &resource{Events, identifyEvent, encodeEvent}
)

func identifyReplicaSet(o object) (namespace, name string) {
	random := o.random("name")
	return o.shape.skewedNamespace(random), fmt.Sprintf("app-%d-%s", o.number, text(random, 10))
}

// ownerOf returns a ReplicaSet that exists, so that the garbage collector leaves the Pod alone.
func ownerOf(pod object) object {
	return pod.shape.object(replicaSets, pod.number%pod.shape.replicaSets())
}

func identifyPod(o object) (namespace, name string) {
	namespace, owner := identifyReplicaSet(ownerOf(o))
	return namespace, owner + "-" + text(o.random("name"), 2) + strconv.FormatInt(int64(o.number), 36)
}

func subjectOf(event object) object {
	return event.shape.object(pods, event.random("subject").IntN(max(event.shape.Pods, 1)))
}

func identifyEvent(o object) (namespace, name string) {
	namespace, pod := identifyPod(subjectOf(o))
	return namespace, fmt.Sprintf("%s.%016x", pod, spread(uint64(o.number)))
}

func podTemplate(replicaSet object) corev1.PodTemplateSpec {
	_, name := identifyReplicaSet(replicaSet)
	random := replicaSet.random("template")
	spec := corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyAlways, DNSPolicy: corev1.DNSClusterFirst, SchedulerName: "default-scheduler",
		ServiceAccountName: "default", TerminationGracePeriodSeconds: new(int64(30)),
	}
	for i := range 1 + random.IntN(3) {
		resources := corev1.ResourceList{"cpu": quantity.MustParse("250m"), "memory": quantity.MustParse("512Mi")}
		container := corev1.Container{
			Name: fmt.Sprint("container-", i), Image: fmt.Sprintf("registry.example.com/%s@sha256:%x", name, noise(random, 32)),
			Args: []string{"--listen=:8080", "--log-format=json"}, ImagePullPolicy: corev1.PullIfNotPresent,
			Resources: corev1.ResourceRequirements{Requests: resources, Limits: resources},
			ReadinessProbe: &corev1.Probe{PeriodSeconds: 10, ProbeHandler: corev1.ProbeHandler{
				HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt(8080)},
			}},
		}
		for e := range 2 + random.IntN(12) {
			container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", e), Value: text(random, 24)})
		}
		spec.Containers = append(spec.Containers, container)
	}
	labels := map[string]string{"app.kubernetes.io/name": name, "pod-template-hash": name[len(name)-10:]}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}
}

// specFields lists a Pod's spec as managedFields do.
func specFields(spec corev1.PodSpec) string {
	var containers []string
	for _, c := range spec.Containers {
		var env strings.Builder
		for _, e := range c.Env {
			env.WriteString(`,"k:{\"name\":\"` + e.Name + `\"}":{".":{},"f:name":{},"f:value":{}}`)
		}
		containers = append(containers, `"k:{\"name\":\"`+c.Name+`\"}":{".":{},"f:args":{},"f:env":{".":{}`+env.String()+`},`+
			`"f:image":{},"f:imagePullPolicy":{},"f:name":{},"f:readinessProbe":{".":{},"f:httpGet":{".":{},"f:path":{},`+
			`"f:port":{}},"f:periodSeconds":{}},"f:resources":{".":{},"f:limits":{".":{},"f:cpu":{},"f:memory":{}},`+
			`"f:requests":{".":{},"f:cpu":{},"f:memory":{}}}}`)
	}
	return `{"f:containers":{` + strings.Join(containers, ",") + `},"f:dnsPolicy":{},"f:restartPolicy":{},` +
		`"f:schedulerName":{},"f:serviceAccountName":{},"f:terminationGracePeriodSeconds":{}}`
}

func encodeReplicaSet(o object) []byte {
	template := podTemplate(o)
	fields := `{"f:spec":{"f:replicas":{},"f:selector":{},"f:template":{"f:spec":` + specFields(template.Spec) + `}}}`
	return asProtobuf("apps/v1", "ReplicaSet", &appsv1.ReplicaSet{
		ObjectMeta: o.meta(o.managed("kube-controller-manager", "apps/v1", "", fields)),
		Spec: appsv1.ReplicaSetSpec{
			Replicas: new(int32(podsPerReplicaSet)), Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
			Template: template,
		},
	})
}

var podConditions = []corev1.PodConditionType{
	corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled,
}

func encodePod(o object) []byte {
	owner, random := ownerOf(o), o.random("status")
	template := podTemplate(owner)
	node := random.IntN(o.shape.Nodes)
	pod := corev1.Pod{Spec: template.Spec, Status: corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: new(o.created()), QOSClass: corev1.PodQOSGuaranteed,
		HostIP: nodeAddress(node), PodIP: fmt.Sprintf("10.%d.%d.%d", 128+node/256, node%256, random.IntN(256)),
	}}
	pod.Spec.NodeName = nodeName(node)
	var conditions []string
	for _, c := range podConditions {
		pod.Status.Conditions = append(pod.Status.Conditions,
			corev1.PodCondition{Type: c, Status: corev1.ConditionTrue, LastTransitionTime: o.changed()})
		conditions = append(conditions,
			`"k:{\"type\":\"`+string(c)+`\"}":{".":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:status":{},"f:type":{}}`)
	}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Ready: true, RestartCount: int32(o.version), Image: c.Image, ImageID: c.Image,
			ContainerID: fmt.Sprintf("containerd://%x", noise(random, 32)),
			State:       corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: o.changed()}},
		})
	}
	pod.ObjectMeta = o.meta(
		o.managed("kube-controller-manager", "v1", "", `{"f:spec":`+specFields(pod.Spec)+`}`),
		o.managed("kubelet", "v1", "status", `{"f:status":{"f:conditions":{`+strings.Join(conditions, ",")+`},`+
			`"f:containerStatuses":{},"f:hostIP":{},"f:phase":{},"f:podIP":{},"f:startTime":{}}}`))
	_, ownerName := identifyReplicaSet(owner)
	pod.Labels, pod.GenerateName = template.Labels, ownerName+"-"
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: ownerName, UID: owner.uid(), Controller: new(true)},
	}
	return asProtobuf("v1", "Pod", &pod)
}

var eventTexts = []struct{ kind, reason, message string }{
	{corev1.EventTypeNormal, "Pulled", `Container image "registry.example.com/app:1.4.2" already present on machine`},
	{corev1.EventTypeNormal, "Created", "Created container: container-0"},
	{corev1.EventTypeNormal, "Started", "Started container container-0"},
	{corev1.EventTypeWarning, "Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503"},
	{corev1.EventTypeWarning, "BackOff", "Back-off restarting failed container container-0"},
}

func encodeEvent(o object) []byte {
	const fields = `{"f:count":{},"f:firstTimestamp":{},"f:involvedObject":{},"f:lastTimestamp":{},"f:message":{},` +
		`"f:reason":{},"f:reportingComponent":{},"f:reportingInstance":{},"f:source":{"f:component":{},"f:host":{}},"f:type":{}}`
	pod, said := subjectOf(o), eventTexts[o.number%len(eventTexts)]
	namespace, name := identifyPod(pod)
	node := nodeName(pod.random("status").IntN(o.shape.Nodes))
	return asProtobuf("v1", "Event", &corev1.Event{
		ObjectMeta: o.meta(o.managed("kubelet", "v1", "", fields)),
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: pod.uid(),
			FieldPath: "spec.containers{container-0}",
		},
		Type: said.kind, Reason: said.reason, Message: said.message,
		Source: corev1.EventSource{Component: "kubelet", Host: node}, ReportingController: "kubelet", ReportingInstance: node,
		FirstTimestamp: o.created(), LastTimestamp: o.changed(), Count: int32(o.version + 1),
	})
}

package objects

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

func podRules(o *object, pod *corev1.Pod) fate {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	var applied corev1.Pod
	chosen, spec := choicesOf(o, &applied), &pod.Spec
	// The scheduler's choice may be a node that is full or gone.
	if spec.NodeName != "" && !mirror && !chosen.set("nodeName") && applied.Spec.NodeName == "" {
		spec.NodeName = ""
		if !chosen.recorded {
			o.note("does not record who chose its node, so it is scheduled again.")
		}
	}
	// Admission copies these from the Pod's classes, and refuses a Pod that brings other values.
	spec.Priority, spec.PreemptionPolicy = nil, nil
	if spec.RuntimeClassName != nil {
		spec.Overhead = nil
	}
	// A Pod cannot be created with these.
	spec.EphemeralContainers = nil
	dropTokenVolume(spec, chosen)
	unmergeSelectors(spec)

	switch {
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return finished
	case mirror, o.controlledBy("", "ReplicationController"), o.controlledBy("batch", "Job"):
		return derived
	}
	return derivedIf(o.controlledBy("apps", "ReplicaSet", "StatefulSet", "DaemonSet"))
}

// dropTokenVolume removes the volume that admission adds for the service account, and will add again.
func dropTokenVolume(spec *corev1.PodSpec, chosen choices) {
	i := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool {
		projected := v.Projected != nil && strings.HasPrefix(v.Name, "kube-api-access-")
		return projected && !chosen.set("volumes", fieldpath.KeyByFields("name", v.Name), "name")
	})
	if i < 0 {
		return
	}
	name, mountedElsewhere := spec.Volumes[i].Name, false
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for j := range containers {
			containers[j].VolumeMounts = slices.DeleteFunc(containers[j].VolumeMounts, func(m corev1.VolumeMount) bool {
				injected := m.Name == name && m.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount"
				mountedElsewhere = mountedElsewhere || m.Name == name && !injected
				return injected
			})
		}
	}
	// A webhook may have mounted it into a sidecar. Admission then uses the volume that it finds.
	if !mountedElsewhere {
		spec.Volumes = slices.Delete(spec.Volumes, i, i+1)
	}
}

// unmergeSelectors removes the expressions that the server derives from matchLabelKeys. It refuses a Pod that has both.
func unmergeSelectors(spec *corev1.PodSpec) {
	for _, constraint := range spec.TopologySpreadConstraints {
		dropMerged(constraint.LabelSelector, constraint.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
	if spec.Affinity == nil {
		return
	}
	var terms []corev1.PodAffinityTerm
	for _, affinity := range []*corev1.PodAffinity{spec.Affinity.PodAffinity, (*corev1.PodAffinity)(spec.Affinity.PodAntiAffinity)} {
		if affinity == nil {
			continue
		}
		terms = append(terms, affinity.RequiredDuringSchedulingIgnoredDuringExecution...)
		for _, preferred := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, preferred.PodAffinityTerm)
		}
	}
	for _, term := range terms {
		dropMerged(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
		dropMerged(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
	}
}

// dropMerged removes the last expression for each key, since the server appends its own to the user's.
func dropMerged(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
	if selector == nil {
		return
	}
	for _, key := range keys {
		for i, expression := range slices.Backward(selector.MatchExpressions) {
			if expression.Key == key && expression.Operator == operator && len(expression.Values) == 1 {
				selector.MatchExpressions = slices.Delete(selector.MatchExpressions, i, i+1)
				break
			}
		}
	}
}

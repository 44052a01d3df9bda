package objects

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func jobRules(o *object, job *batchv1.Job) fate {
	// The generated selector repeats the UID, and the new Job would be refused.
	if job.Spec.ManualSelector == nil || !*job.Spec.ManualSelector {
		job.Spec.Selector = nil
		for _, label := range []string{"controller-uid", batchv1.ControllerUidLabel} {
			delete(job.Labels, label)
			delete(job.Spec.Template.Labels, label)
		}
		// A Job without labels shows those of its template, and would not show the new UID beside the old ones.
		if maps.Equal(job.Labels, job.Spec.Template.Labels) {
			job.Labels = nil
		}
	}
	// The last two say that the outcome is settled, and only the Pods have yet to stop.
	outcomes := []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget}
	settled := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && slices.Contains(outcomes, c.Type)
	})
	if settled || job.Status.CompletionTime != nil {
		return finished
	}
	if job.Status.Succeeded > 0 {
		o.note("had completed %d of its Pods, and starts again from the first.", job.Status.Succeeded)
	}
	return derivedIf(o.controlledBy("batch", "CronJob"))
}

// replicaSetRules keeps those of a paused Deployment, which makes none, and would come back without Pods.
func replicaSetRules(o *object) fate {
	if !o.controlledBy("apps", "Deployment") {
		return wanted
	}
	owner, found := find[*appsv1.Deployment](o.cluster, deploymentsDir, o.GetNamespace(), metav1.GetControllerOf(o).Name)
	return derivedIf(!found || !owner.Spec.Paused || owner.DeletionTimestamp != nil)
}

func deploymentRules(o *object) fate {
	o.dropAnnotations("deployment.kubernetes.io/revision")
	return wanted
}

func daemonSetRules(o *object) fate {
	o.dropAnnotations(appsv1.DeprecatedTemplateGeneration)
	return wanted
}

func revisionRules(o *object) fate {
	return derivedIf(o.controlledBy("apps", "StatefulSet", "DaemonSet"))
}

// autoscalerRules drops the part of the status that autoscaling/v1 keeps in annotations.
func autoscalerRules(o *object) fate {
	o.dropAnnotations("autoscaling.alpha.kubernetes.io/conditions", "autoscaling.alpha.kubernetes.io/current-metrics")
	return wanted
}

// resourceClaimRules skips a claim that was made from a Pod's template.
func resourceClaimRules(o *object) fate { return derivedIf(o.controlledBy("", "Pod")) }

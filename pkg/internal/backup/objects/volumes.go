package objects

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const boundByController = "pv.kubernetes.io/bound-by-controller"

// volumeRules reserves a volume for its claim by name. With the old claim's UID it would count as released, and
// its reclaim policy could delete the data.
func volumeRules(o *object, volume *corev1.PersistentVolume) fate {
	// A volume that was released stays so. Otherwise a later claim of that name would get its data.
	if volume.Status.Phase != corev1.VolumeReleased && volume.Status.Phase != corev1.VolumeFailed {
		referByName(volume.Spec.ClaimRef)
		o.dropAnnotations(boundByController)
	}
	return wanted
}

// claimRules keeps the name of the volume, so that the claim never gets an empty one without a word.
func claimRules(o *object, claim *corev1.PersistentVolumeClaim) fate {
	// A claim that says it is bound is marked as lost, unless its volume has its UID.
	o.dropAnnotations("pv.kubernetes.io/bind-completed", boundByController, "volume.kubernetes.io/selected-node",
		"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner")
	// A Pod refuses the claim of an ephemeral volume unless it owns it.
	if o.controlledBy("", "Pod") {
		return derived
	}
	if claim.Spec.VolumeName == "" {
		return wanted
	}
	// Admission would give it the default class, which its volume does not have.
	_, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]
	if claim.Spec.StorageClassName == nil && !annotated && hasDefaultClass(o.cluster) {
		claim.Spec.StorageClassName = new("")
	}
	noteVolume(o, claim.Spec.VolumeName)
	return wanted
}

func hasDefaultClass(c *cluster) bool {
	for class := range list[*storagev1.StorageClass](c, storageClassesDir) {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" {
			return true
		}
	}
	return false
}

// noteVolume says what the claim's deletion has done to its volume, which an apply cannot undo.
func noteVolume(o *object, name string) {
	volume, found := find[*corev1.PersistentVolume](o.cluster, volumesDir, name)
	switch {
	case !found || len(validation.IsDNS1123Subdomain(name)) > 0:
	case volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain:
		o.note("stays Pending if its volume is Released. Then run: kubectl patch pv %s -p '%s'",
			name, `{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}`)
	default:
		o.note("stays Pending if its volume %s was deleted with it. For a new and empty volume, remove spec.volumeName.", name)
	}
}

// Package objects turns what kube-apiserver has stored in etcd into objects that "kubectl apply" accepts.
package objects

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/client-go/kubernetes/scheme"
)

// ErrEncrypted is in the error for a value that only kube-apiserver can read.
var ErrEncrypted = errors.New("is encrypted at rest")

// Object is one of any kind.
type Object struct {
	unstructured.Unstructured
	// Controlled means that a controller owned it, and makes it again by itself.
	Controlled bool
}

// Decode reads protobuf, JSON or CBOR, and drops what belongs to the object's former life.
func Decode(value []byte) (o Object, err error) {
	switch {
	case bytes.HasPrefix(value, []byte("k8s:enc:")):
		provider, _, _ := bytes.Cut(value[len("k8s:enc:"):], []byte(":"))
		return o, fmt.Errorf("%w (%.20q), and only a kube-apiserver with that EncryptionConfiguration can read it", ErrEncrypted, provider)
	case bytes.HasPrefix(value, []byte("k8s\x00")):
		err = o.decodeBuiltIn(value)
	case bytes.HasPrefix(value, []byte("\xd9\xd9\xf7")):
		err = direct.Unmarshal(value, &o.Object)
	default:
		err = o.UnmarshalJSON(value)
	}
	// A decoder's error may quote the value, which may be a secret.
	if err != nil || o.GetKind() == "" {
		return o, errors.New("is not a Kubernetes object of a kind that this etcdpivot knows")
	}
	o.Controlled = o.hasController()
	o.clean()
	return o, nil
}

func (o *Object) hasController() bool {
	// The controllers of these two kinds set no owner reference.
	switch o.GroupVersionKind() {
	case corev1.SchemeGroupVersion.WithKind("ConfigMap"):
		if o.GetName() == "kube-root-ca.crt" {
			return true
		}
	case corev1.SchemeGroupVersion.WithKind("Endpoints"):
		if o.GetLabels()["endpoints.kubernetes.io/managed-by"] == "endpoint-controller" {
			return true
		}
	}
	return metav1.GetControllerOf(o) != nil
}

func (o *Object) decodeBuiltIn(value []byte) error {
	typed, kind, err := scheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
	if err != nil {
		return err
	}
	if o.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err == nil {
		o.SetGroupVersionKind(*kind)
	}
	return err
}

func (o *Object) clean() {
	remove := func(path ...string) { unstructured.RemoveNestedField(o.Object, path...) }
	remove("status")
	for field := range strings.FieldsSeq("uid resourceVersion managedFields deletionTimestamp deletionGracePeriodSeconds ownerReferences creationTimestamp generation selfLink") {
		remove("metadata", field)
	}
	// These repeat a UID, and would have the new object refused or deleted.
	remove("metadata", "annotations", "kubernetes.io/service-account.uid")
	if manual, _, _ := unstructured.NestedBool(o.Object, "spec", "manualSelector"); o.GetAPIVersion() == "batch/v1" && o.GetKind() == "Job" && !manual {
		remove("spec", "selector")
		for _, label := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
			remove("metadata", "labels", label)
			remove("spec", "template", "metadata", "labels", label)
		}
	}
}

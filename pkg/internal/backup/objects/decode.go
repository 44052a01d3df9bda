package objects

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/install"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	apiregistration "k8s.io/kube-aggregator/pkg/apis/apiregistration/install"
)

// No error of this package quotes a value, or wraps the error of a decoder that may, since a value may be a secret.
var (
	errEncrypted   = errors.New("is encrypted at rest")
	errNoObject    = errors.New("is damaged, or is not a Kubernetes object")
	errUnknownKind = errors.New("is of a kind or version that this etcdpivot does not know; use a newer etcdpivot")
	errNewerFields = errors.New("has fields that this etcdpivot does not know, and would lose; use a newer etcdpivot")
)

// A value that kube-apiserver stores begins with one of these, unless it is JSON.
const (
	EncryptedMagic = "k8s:enc:"
	ProtobufMagic  = "k8s\x00"
	cborMagic      = "\xd9\xd9\xf7"
)

// builtIn has the Go types of the built-in kinds. It is built on first use, since few commands need it.
var builtIn = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientscheme.AddToScheme(scheme))
	apiextensions.Install(scheme)
	apiregistration.Install(scheme)
	return scheme
})

// content is the Go type of a built-in kind, or else an unstructured object.
type content interface {
	runtime.Object
	metav1.Object
}

type protobufMessage interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// envelope is a value of which only the kind and the metadata have been read. That works for a kind of any age.
type envelope struct {
	metav1.PartialObjectMetadata
	// A value has protobuf or fields.
	protobuf []byte
	fields   *unstructured.Unstructured
}

func openEnvelope(value []byte) (e envelope, err error) {
	switch {
	case bytes.HasPrefix(value, []byte(EncryptedMagic)):
		provider, _, _ := bytes.Cut(value[len(EncryptedMagic):], []byte(":"))
		return e, fmt.Errorf("%w (%.20q), and only a kube-apiserver with that EncryptionConfiguration can read it", errEncrypted, provider)
	case bytes.HasPrefix(value, []byte(ProtobufMagic)):
		var wrapper runtime.Unknown
		err = wrapper.Unmarshal(value[len(ProtobufMagic):])
		err = errors.Join(err, e.Unmarshal(wrapper.Raw))
		e.APIVersion, e.Kind, e.protobuf = wrapper.APIVersion, wrapper.Kind, wrapper.Raw
	default:
		err = e.readFields(value)
	}
	if err != nil || e.Name == "" || e.Kind == "" || e.GroupVersionKind().Version == "" {
		return e, errNoObject
	}
	return e, nil
}

func (e *envelope) readFields(value []byte) (err error) {
	e.fields = &unstructured.Unstructured{}
	if bytes.HasPrefix(value, []byte(cborMagic)) {
		err = direct.Unmarshal(value, &e.fields.Object)
	} else {
		err = e.fields.UnmarshalJSON(value)
	}
	return errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(e.fields.Object, &e.PartialObjectMetadata))
}

// decode reads the whole object in its stored version. It returns the object beside errNewerFields, since
// those do not matter in one that is skipped.
func (e envelope) decode() (content, error) {
	if e.fields != nil && !builtIn().Recognizes(e.GroupVersionKind()) {
		return e.fields, nil
	}
	if e.fields != nil {
		return fromFields(e.fields.Object, e.GroupVersionKind())
	}
	decoded, err := newBuiltIn(e.GroupVersionKind())
	message, ok := decoded.(protobufMessage)
	if err != nil || !ok {
		return nil, errUnknownKind
	}
	if message.Unmarshal(e.protobuf) != nil {
		return nil, errNoObject
	}
	if known, err := message.Marshal(); err != nil || losesProtobufFields(e.protobuf, known) {
		return decoded, errNewerFields
	}
	return decoded, nil
}

func newBuiltIn(of schema.GroupVersionKind) (content, error) {
	empty, _ := builtIn().New(of)
	result, ok := empty.(content)
	if !ok {
		return nil, errUnknownKind
	}
	result.GetObjectKind().SetGroupVersionKind(of)
	return result, nil
}

// fromFields reads the fields as a built-in kind.
func fromFields(fields map[string]any, as schema.GroupVersionKind) (content, error) {
	decoded, err := newBuiltIn(as)
	if err != nil {
		return nil, err
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(fields, decoded, true)
	if err != nil && !runtime.IsStrictDecodingError(err) {
		return nil, errNoObject
	}
	// The strict decoder does not look into types that decode themselves, such as the items of a schema.
	known, failure := runtime.DefaultUnstructuredConverter.ToUnstructured(decoded)
	decoded.GetObjectKind().SetGroupVersionKind(as)
	if err != nil || failure != nil || losesFields(fields, known) {
		return decoded, errNewerFields
	}
	return decoded, nil
}

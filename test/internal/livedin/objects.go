package livedin

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// resource is a kind of object. Each object is a function of the shape, its resource, its number and its version,
// so a load can write further versions without reading anything.
type resource struct {
	prefix string
	// identify returns the namespace and the name. It must take no more from the object than its shape and its number.
	identify func(object) (namespace, name string)
	encode   func(object) []byte
}

// object is one version of one object.
type object struct {
	*resource
	shape           *Shape
	number, version int
}

func (s *Shape) object(r *resource, number int) object {
	return object{resource: r, shape: s, number: number}
}

func (o object) key() string {
	namespace, name := o.identify(o)
	if namespace == "" {
		return o.prefix + name
	}
	return o.prefix + namespace + "/" + name
}

func (o object) value() []byte { return o.encode(o) }

// random returns numbers that are the same for all versions of the object, and differ for each purpose.
func (o object) random(purpose string) *rand.Rand {
	return rand.New(rand.NewPCG(o.shape.Seed^xxhash.Sum64String(o.prefix+purpose), spread(uint64(o.number))))
}

// spread scatters consecutive numbers over all bits.
func spread(n uint64) uint64 { return xxhash.Sum64(binary.LittleEndian.AppendUint64(nil, n)) }

func (o object) uid() types.UID {
	b := noise(o.random("uid"), 16)
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]))
}

// epoch is fixed, because the contents must not depend on when they were generated.
var epoch = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

func (o object) created() metav1.Time {
	return metav1.NewTime(epoch.Add(time.Duration(o.number%86_400) * time.Second))
}

func (o object) changed() metav1.Time {
	return metav1.NewTime(o.created().Add(time.Duration(o.version) * 10 * time.Second))
}

func (o object) meta(managers ...metav1.ManagedFieldsEntry) metav1.ObjectMeta {
	namespace, name := o.identify(o)
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: o.uid(), CreationTimestamp: o.created(), ManagedFields: managers,
	}
}

func (o object) managed(manager, apiVersion, subresource, fields string) metav1.ManagedFieldsEntry {
	entry := metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: apiVersion,
		Time: new(o.changed()), FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{}, Subresource: subresource,
	}
	must(entry.FieldsV1.UnmarshalJSON([]byte(fields)))
	return entry
}

// Namespace names one of the shape's namespaces. Namespace(0) is the largest.
func Namespace(number int) string { return fmt.Sprintf("team-%04d", number) }

func (s *Shape) skewedNamespace(random *rand.Rand) string {
	return Namespace(int(float64(s.Namespaces) * math.Pow(random.Float64(), 3)))
}

// inSomeNamespace identifies the objects of a resource that depends on no other.
func inSomeNamespace(stem string) func(object) (string, string) {
	return func(o object) (string, string) {
		return o.shape.skewedNamespace(o.random("namespace")), fmt.Sprintf("%s-%d", stem, o.number)
	}
}

func nodeName(number int) string { return fmt.Sprintf("node-%04d", number) }

func noise(random *rand.Rand, size int) []byte {
	b := make([]byte, 0, size+8)
	for len(b) < size {
		b = binary.LittleEndian.AppendUint64(b, random.Uint64())
	}
	return b[:size]
}

// text returns letters of the alphabet that Kubernetes uses in generated names.
func text(random *rand.Rand, size int) string {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789"
	b := noise(random, size)
	for i := range b {
		b[i] = alphabet[int(b[i])%len(alphabet)]
	}
	return string(b)
}

// must is for encodings of constant types, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

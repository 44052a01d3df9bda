package objects

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
)

func TestJSONAndCBORGiveTheSameCleanObject(t *testing.T) {
	const text = `{"apiVersion":"example.test/v1","kind":"Shelf","status":{"full":true},"spec":{"height":9007199254740993},
		"metadata":{"name":"top","uid":"1","resourceVersion":"2","managedFields":[{}],"deletionTimestamp":"2025-01-15T06:00:00Z",
		"ownerReferences":[{"name":"o","controller":true}]}}`
	const want = `{"apiVersion":"example.test/v1","kind":"Shelf","metadata":{"name":"top"},"spec":{"height":9007199254740993}}`
	var plain unstructured.Unstructured
	if err := plain.UnmarshalJSON([]byte(text)); err != nil {
		t.Fatal(err)
	}
	for _, value := range []string{text, cborMagic + string(must(direct.Marshal(plain.Object)))} {
		p := stored{"/shelf": value}.plan(t, Selection{Keys: []string{"/shelf"}})
		if got := must(manifests(t, p)["/shelf"].MarshalJSON()); strings.TrimSpace(string(got)) != want {
			t.Errorf("got %s", got)
		}
	}
}

// addField appends a field to the message at the end of a path of field numbers.
func addField(field []byte, path ...protowire.Number) func([]byte) []byte {
	return func(message []byte) (changed []byte) {
		if len(path) == 0 {
			return slices.Concat(message, field)
		}
		for len(message) > 0 {
			number, _, length := protowire.ConsumeField(message)
			if number == path[0] {
				inner := protobufFields(message[:length])[number][0].bytes
				changed = protowire.AppendBytes(protowire.AppendTag(changed, number, protowire.BytesType), addField(field, path[1:]...)(inner))
			} else {
				changed = append(changed, message[:length]...)
			}
			message = message[length:]
		}
		return changed
	}
}

func stringField(number protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), text)
}

const (
	barePod = "{apiVersion: v1, kind: Pod, " + inShop + ", spec: {containers: [{name: a}, {name: b}]}}"
	// These are numbers of fields of a Pod, of its spec, and of its metadata.
	metadataField, specField, containersField, formerClusterNameField = 1, 2, 2, 15
)

func TestAValueThatCannotBeReadWholeIsNamedAndNeverQuoted(t *testing.T) {
	falseField := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 0)
	for name, value := range map[string]string{
		"nothing":                   "",
		"text":                      "hunter2",
		"JSON without a kind":       `{hunter2: 1}`,
		"JSON of the wrong type":    `{apiVersion: v1, kind: Pod, ` + inShop + `, spec: hunter2}`,
		"damaged protobuf":          ProtobufMagic + "hunter2",
		"damaged CBOR":              cborMagic + "hunter2",
		"an encrypted value":        "k8s:enc:kms:v2:hunter2",
		"a truncated message":       asProtobuf(barePod, func(m []byte) []byte { return m[:len(m)-3] }),
		"an empty message":          asProtobuf(barePod, func([]byte) []byte { return nil }),
		"an unknown kind":           strings.Replace(asProtobuf(barePod, slices.Clone), "Pod", "Pea", 1),
		"a new field":               asProtobuf(barePod, addField(stringField(99, "hunter2"))),
		"a new field of containers": asProtobuf(barePod, addField(stringField(99, "hunter2"), specField, containersField)),
		"a new field that is false": asProtobuf(barePod, addField(falseField, specField)),
		"a new field in JSON":       `{apiVersion: v1, kind: Pod, ` + inShop + `, spec: {hunter2: false}}`,
		"a new field of a schema's items": `{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, ` + inShop + `,
			spec: {validation: {openAPIV3Schema: {items: {hunter2: 1}}}}}`,
		"a field that v1 lacks":      `{apiVersion: extensions/v1beta1, kind: Deployment, ` + inShop + `, spec: {rollbackTo: {revision: 1}}}`,
		"a version behind a webhook": jar,
	} {
		s := with(jars("[{name: v1, served: true, storage: true}]", ", conversion: {strategy: Webhook}"), jarKey, value)
		p := s.plan(t, Selection{Namespace: "shop"})
		if len(p.Keys()) > 0 || len(p.Unreadable) != 1 {
			t.Errorf("%s gives %q and %v", name, p.Keys(), p.Unreadable)
		} else if text := p.Unreadable[0].Error(); !strings.Contains(text, jarKey) || strings.Contains(text, "hunter2") {
			t.Errorf("%s gives %s", name, text)
		}
	}
}

func TestUnknownFieldsThatLoseNothingAreNoError(t *testing.T) {
	p := stored{
		"pods/shop/old":   asProtobuf(barePod, addField(stringField(formerClusterNameField, ""), metadataField)),
		"pods/shop/owned": asProtobuf("{apiVersion: v1, kind: Pod, "+ownedBy("batch/v1", "Job")+"}", addField(stringField(99, "new"))),
	}.plan(t, everything)
	equal(t, "the output", p.Keys(), "/registry/pods/shop/old")
	equal(t, "the errors", p.Unreadable)
}

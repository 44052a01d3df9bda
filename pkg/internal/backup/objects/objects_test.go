package objects

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
)

func TestJSONAndCBORGiveTheSameCleanObject(t *testing.T) {
	const stored = `{"apiVersion":"example.test/v1","kind":"Shelf","status":{"full":true},"spec":{"height":9007199254740993},"metadata":{"name":"top","uid":"1","resourceVersion":"2",
		"managedFields":[{}],"deletionTimestamp":"2025-01-15T06:00:00Z","ownerReferences":[{"name":"o","controller":true}]}}`
	var plain Object
	if err := plain.UnmarshalJSON([]byte(stored)); err != nil {
		t.Fatal(err)
	}
	cbor, err := direct.Marshal(plain.Object)
	if err != nil {
		t.Fatal(err)
	}
	for _, value := range []string{stored, "\xd9\xd9\xf7" + string(cbor)} {
		o, err := Decode([]byte(value))
		text, _ := o.MarshalJSON()
		if want := `{"apiVersion":"example.test/v1","kind":"Shelf","metadata":{"name":"top"},"spec":{"height":9007199254740993}}`; err != nil || !o.Controlled || strings.TrimSpace(string(text)) != want {
			t.Errorf("got %s, controlled %t (%v)", text, o.Controlled, err)
		}
	}
}

func TestAnErrorNeverQuotesTheValue(t *testing.T) {
	for _, value := range []string{"", "secret", `{"secret": 1}`, "k8s\x00secret", "\xd9\xd9\xf7secret", "k8s:enc:kms:v2:secret"} {
		if _, err := Decode([]byte(value)); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", value, err)
		}
	}
}

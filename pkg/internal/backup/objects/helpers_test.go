package objects

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// stored is a backup. A key without a leading slash is below /registry/, and a value in braces is YAML that is stored as JSON.
type stored map[string]string

type fakeBackup map[string][]byte

func (b fakeBackup) Keys() []string { return slices.Sorted(maps.Keys(b)) }

func (b fakeBackup) Get(key string) (*mvccpb.KeyValue, error) {
	if value, found := b[key]; found {
		return &mvccpb.KeyValue{Key: []byte(key), Value: value, ModRevision: 7}, nil
	}
	return nil, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s stored) plan(t *testing.T, selection Selection) *Plan {
	b := fakeBackup{}
	for key, value := range s {
		if !strings.HasPrefix(key, "/") && key != "compact_rev_key" {
			key = "/registry/" + key
		}
		if strings.HasPrefix(value, "{") {
			value = string(named(value))
		}
		if selection.Needs()([]byte(key)) {
			b[key] = []byte(value)
		}
	}
	return must(NewPlan(t.Context(), b, selection))
}

// named returns the object as JSON, with a name if the test has given it none.
func named(text string) []byte {
	var o unstructured.Unstructured
	if err := utiljson.Unmarshal(must(yaml.YAMLToJSON([]byte(text))), &o.Object); err != nil {
		panic(err)
	}
	o.SetName(cmp.Or(o.GetName(), "x"))
	return must(utiljson.Marshal(o.Object))
}

var everything = Selection{Prefix: "/registry/"}

// manifests returns the output by key.
func manifests(t *testing.T, p *Plan) map[string]*unstructured.Unstructured {
	t.Helper()
	all, keys := map[string]*unstructured.Unstructured{}, p.Keys()
	if err := p.Each(func(o *unstructured.Unstructured) error {
		all[keys[len(all)]] = o
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return all
}

// asProtobuf stores the object as kube-apiserver does, after change has had its say on the message.
func asProtobuf(text string, change func([]byte) []byte) string {
	e := must(openEnvelope(named(text)))
	raw := must(must(e.decode()).(protobufMessage).Marshal())
	wrapper := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: e.APIVersion, Kind: e.Kind}, Raw: change(raw)}
	return ProtobufMagic + string(must(wrapper.Marshal()))
}

func equal[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

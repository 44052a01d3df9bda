package state_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// filled returns a T in which each value is set whose JSON path, such as .nodes.0.name, is wanted.
// A value follows from its own type and name, so that a new field changes no other line of a golden file.
func filled[T any](wanted func(path string) bool) (content T) {
	fill(reflect.ValueOf(&content).Elem(), "", wanted)
	return content
}

func everything(string) bool { return true }

var scalars = map[reflect.Type]reflect.Value{
	reflect.TypeFor[netip.Addr]():     reflect.ValueOf(netip.MustParseAddr("10.0.0.11")),
	reflect.TypeFor[netip.AddrPort](): reflect.ValueOf(netip.MustParseAddrPort("127.0.0.1:2379")),
	reflect.TypeFor[api.Network]():    reflect.ValueOf(api.Network{Prefix: netip.MustParsePrefix("10.0.0.0/24")}),
	reflect.TypeFor[time.Time]():      reflect.ValueOf(time.Date(2025, 1, 15, 6, 0, 0, 0, time.UTC)),
	reflect.TypeFor[api.Duration]():   reflect.ValueOf(api.Duration(time.Minute)),
	reflect.TypeFor[api.Size]():       reflect.ValueOf(api.GiB),
	reflect.TypeFor[state.Level]():    reflect.ValueOf(state.LevelIntegrity),
	reflect.TypeFor[[]byte]():         reflect.ValueOf([]byte("bytes")),
}

func fill(v reflect.Value, path string, wanted func(string) bool) {
	scalar, isScalar := scalars[v.Type()]
	switch kind := v.Kind(); {
	case kind == reflect.Struct && !isScalar:
		for i := range v.NumField() {
			field := v.Type().Field(i)
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.Anonymous && name == "" {
				fill(v.Field(i), path, wanted)
			} else {
				fill(v.Field(i), path+"."+name, wanted)
			}
		}
	case kind == reflect.Pointer:
		inner := reflect.New(v.Type().Elem())
		if fill(inner.Elem(), path, wanted); !inner.Elem().IsZero() {
			v.Set(inner)
		}
	case kind == reflect.Slice && !isScalar:
		list := reflect.MakeSlice(v.Type(), 1, 1)
		if fill(list.Index(0), path+".0", wanted); !list.Index(0).IsZero() {
			v.Set(list)
		}
	case !wanted(path):
	case isScalar:
		v.Set(scalar)
	case kind == reflect.String:
		v.SetString("some" + strings.ReplaceAll(path[max(strings.LastIndexByte(strings.TrimSuffix(path, ".0"), '.'), 0):], ".", "-"))
	case kind == reflect.Bool:
		v.SetBool(true)
	default:
		// This panics for a kind that is no number, such as a map, which then needs a case of its own.
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
	}
}

// leavesOf maps the path of each value in a JSON text to its own text.
func leavesOf(text []byte) map[string]string {
	leaves := map[string]string{}
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if json.Unmarshal(value, &object) != nil && json.Unmarshal(value, &list) != nil {
			leaves[path] = string(value)
		}
		for key, inner := range object {
			walk(path+"."+key, inner)
		}
		for i, inner := range list {
			walk(fmt.Sprint(path, ".", i), inner)
		}
	}
	walk("", text)
	return leaves
}

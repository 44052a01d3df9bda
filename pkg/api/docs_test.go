package api

import (
	"encoding"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func readDocs(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/reference/config.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestDocsGiveEveryFieldWithItsDefault(t *testing.T) {
	page := readDocs(t)
	var walk func(v reflect.Value, field string)
	walk = func(v reflect.Value, field string) {
		_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
		switch {
		case v.Type() == reflect.TypeFor[[]Node]():
			walk(reflect.ValueOf(&Node{}).Elem(), field+"[]")
		case v.Kind() == reflect.Struct && !isText:
			names, fields := jsonFields(v.Type())
			for i, name := range names {
				walk(v.FieldByIndex(fields[i].Index), strings.TrimPrefix(field+"."+name, "."))
			}
		default:
			if row := "\n| `" + field + "` |" + documentedDefault(v); !strings.Contains(page, row) {
				t.Errorf("docs/reference/config.md has no row that starts with%s", row)
			}
		}
	}
	var c Cluster
	c.Default()
	c.Etcd.Tuning, c.Pods = c.Etcd.WithDefaults(), c.Pods.WithDefaults()
	c.Image, c.GatewayImage = "", "" // These defaults hold the version.
	walk(reflect.ValueOf(&c).Elem(), "")
}

func documentedDefault(v reflect.Value) string {
	if v.IsZero() {
		return ""
	}
	text := fmt.Sprint(reflect.Indirect(v))
	if size, ok := reflect.TypeAssert[Size](v); ok {
		written, _ := size.MarshalText()
		text = string(written)
	}
	return " `" + text + "` |"
}

func TestDocsExamplesAreValid(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readDocs(t), -1)
	if len(examples) == 0 {
		t.Fatal("docs/reference/config.md has no example")
	}
	for _, example := range examples {
		if _, err := Read(strings.NewReader(example[1]), "example", ForInstall); err != nil {
			t.Errorf("%v\nin:\n%s", err, example[1])
		}
	}
}

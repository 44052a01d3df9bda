package api

import (
	"bytes"
	"encoding"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	sigsyaml "sigs.k8s.io/yaml"
)

var updateSchema = flag.Bool("update", false, "rewrite the JSON Schema")

const schemaFile = "../../manifests/cluster.schema.json"

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []*string          `json:"enum,omitempty"`
	Minimum     int                `json:"minimum,omitempty"`
	Maximum     uint64             `json:"maximum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Additional  *bool              `json:"additionalProperties,omitempty"`
}

var (
	choices = map[reflect.Type][]string{
		reflect.TypeFor[Removal]():        {string(RemovalAutomatic), string(RemovalManual)},
		reflect.TypeFor[Runtime]():        {string(RuntimeStaticPod), string(RuntimeSystemd)},
		reflect.TypeFor[VolumeType]():     {string(VolumeHostPath), string(VolumeEmptyDir), string(VolumeMemory)},
		reflect.TypeFor[LogLevel]():       {string(LogInfo), string(LogVerbose), string(LogDebug)},
		reflect.TypeFor[LogFormat]():      {string(LogText), string(LogJSON)},
		reflect.TypeFor[Timing]():         {string(TimingStandard), string(TimingSlow)},
		reflect.TypeFor[CompactionMode](): {string(CompactionAuto), string(CompactionPeriodic), string(CompactionRevision), string(CompactionOff)},
	}
	required = map[reflect.Type][]string{reflect.TypeFor[Cluster](): {"apiVersion", "kind", "name"}, reflect.TypeFor[Node](): {"name"}}
)

// schemaOf takes each field's description from its row in the manual. Null is allowed throughout, and means the default.
func schemaOf(t reflect.Type, field, manual string) *schema {
	s, kind := &schema{}, "string"
	if row := regexp.MustCompile("(?m)^\\| `" + regexp.QuoteMeta(field) + "` \\|(.*?)\\|(.*?)\\|").FindStringSubmatch(manual); row != nil {
		if s.Description = strings.TrimSpace(row[2]); strings.TrimSpace(row[1]) != "" {
			s.Description += " (" + strings.TrimSpace(row[1]) + ")"
		}
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case t == reflect.TypeFor[Size]():
		s.Type = []string{"integer"}
	case t == reflect.TypeFor[Quantity]():
		s.Type = []string{"number"}
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
	case t.Kind() == reflect.Struct:
		kind, s.Properties, s.Additional, s.Required = "object", map[string]*schema{}, new(false), required[t]
		names, fields := jsonFields(t)
		for i, name := range names {
			s.Properties[name] = schemaOf(fields[i].Type, strings.TrimPrefix(field+"."+name, "."), manual)
		}
	case t.Kind() == reflect.Slice:
		kind, s.Items = "array", schemaOf(t.Elem(), field+"[]", manual)
	case t.Kind() == reflect.Bool:
		kind = "boolean"
	case t.Kind() != reflect.String:
		kind, s.Minimum, s.Maximum = "integer", 1, 1<<min(t.Bits(), 53)-1
	}
	if s.Type = append(s.Type, kind, "null"); choices[t] != nil {
		for _, choice := range choices[t] {
			s.Enum = append(s.Enum, &choice)
		}
		s.Enum = append(s.Enum, nil)
	}
	return s
}

func TestSchemaIsCurrent(t *testing.T) {
	s := schemaOf(reflect.TypeFor[Cluster](), "", readDocs(t))
	s.Dialect, s.Type = "http://json-schema.org/draft-07/schema#", []string{"object"}
	s.Description = "An etcdpivot cluster. The schema checks its shape; etcdpivot config validate checks the rest."
	s.Properties["apiVersion"].Enum, s.Properties["kind"].Enum = []*string{new(APIVersion)}, []*string{new(Kind)}
	want, err := json.MarshalIndent(s, "", " ")
	if err == nil && *updateSchema {
		err = os.WriteFile(schemaFile, append(want, '\n'), 0o644)
	}
	if got, _ := os.ReadFile(schemaFile); err != nil || string(got) != string(want)+"\n" {
		t.Errorf("the schema is out of date; run go test ./pkg/api -run Schema -update (%v)", err)
	}
}

func TestSchemaAgreesWithTheReader(t *testing.T) {
	compiled, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	const least = "apiVersion: etcdpivot.io/v1alpha1\nkind: Cluster\nname: prod\nnodes: [{name: a, address: 10.0.0.1}]\n"
	defaulted, _ := Read(strings.NewReader(least), "", ForRunning)
	whole, _ := defaulted.YAML()
	for config, valid := range map[string]bool{
		least: true, string(whole): true, least + "storage: {quota: 20000000, type: null}": true,
		least + "pods: {node: {resources: {limits: {cpu: 1.5}}}}": true, least + "log: {format: xml}": false,
		least + "runtime: Docker": false, least + "port: {}": false, least + "ports: {peer: 70000}": false,
		least + "join: host": false, strings.Replace(least, "name: a, ", "", 1): false, strings.Replace(least, "v1alpha1", "v2", 1): false,
	} {
		text, _ := sigsyaml.YAMLToJSON([]byte(config))
		value, _ := jsonschema.UnmarshalJSON(bytes.NewReader(text))
		_, readErr := Read(strings.NewReader(config), "", ForRunning)
		if schemaErr := compiled.Validate(value); (schemaErr == nil) != valid || (readErr == nil) != valid {
			t.Errorf("want valid = %t; the schema says %v, and the reader %v, of:\n%s", valid, schemaErr, readErr, config)
		}
	}
}

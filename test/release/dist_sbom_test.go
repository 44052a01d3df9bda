//go:build dist

package release

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// The modules are listed from the source, so that the test does not read the record that the generator reads.
func TestDistSBOMDescribesTheBinary(t *testing.T) {
	dir := shell(t, `
tar -xzf "$DIST/$NAME.tar.gz" --strip-components=1 "$NAME/etcdpivot"
CGO_ENABLED=0 go list -C "$ROOT" -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}{{end}}{{end}}' ./cmd/etcdpivot | sort -u >modules
`)
	var bom struct {
		Metadata struct {
			Component struct {
				Name, Version string
				Hashes        []struct{ Alg, Content string }
			}
		}
		Components []struct{ Name, Version, PURL string }
	}
	if err := json.Unmarshal(readFile(t, dist(t), distName+".cdx.json"), &bom); err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("{etcdpivot %s [{SHA-256 %x}]}", distVersion, sha256.Sum256(readFile(t, dir, "etcdpivot")))
	if got := fmt.Sprint(bom.Metadata.Component); got != want {
		t.Errorf("the SBOM describes %s, want %s", got, want)
	}
	var listed []string
	for _, component := range bom.Components {
		module := component.Name + "@" + component.Version
		listed = append(listed, module)
		if component.PURL != "pkg:golang/"+strings.ReplaceAll(module, "+", "%2B") {
			t.Errorf("%s has the package URL %s", module, component.PURL)
		}
	}
	linked := append(strings.Fields(string(readFile(t, dir, "modules"))), "stdlib@"+strings.TrimPrefix(runtime.Version(), "go"))
	slices.Sort(linked)
	slices.Sort(listed)
	if diff := cmp.Diff(linked, listed); diff != "" {
		t.Errorf("the modules differ (-linked +listed):\n%s", diff)
	}
}

func TestDistSBOMMatchesTheCycloneDXSchema(t *testing.T) {
	dir := shell(t, `cp "$(go list -C "$ROOT/hack/sbom" -m -f '{{.Dir}}' github.com/CycloneDX/cyclonedx-go)"/schema/{bom-1.6,spdx,jsf}*.json .`)
	parse := func(path ...string) any {
		document, err := jsonschema.UnmarshalJSON(bytes.NewReader(readFile(t, path...)))
		if err != nil {
			t.Fatal(err)
		}
		return document
	}
	// The schemas refer to each other by these names. Nothing is fetched.
	const base = "http://cyclonedx.org/schema/"
	compiler := jsonschema.NewCompiler()
	for name, file := range map[string]string{
		"bom-1.6.schema.json": "bom-1.6.schema.json", "spdx.schema.json": "spdx.schema.json", "jsf-0.82.schema.json": "jsf-0.82.schemax.json",
	} {
		if err := compiler.AddResource(base+name, parse(dir, file)); err != nil {
			t.Fatal(err)
		}
	}
	schema, err := compiler.Compile(base + "bom-1.6.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := schema.Validate(parse(dist(t), distName+".cdx.json")); err != nil {
		t.Error(err)
	}
}

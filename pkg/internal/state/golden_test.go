package state_test

import (
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

var update = flag.Bool("update", false, "rewrite the golden files in testdata/current")

// format is a file or a message.
type format struct {
	content reflect.Type
	// example writes one with every field set, and rewrite reads a file and writes it again.
	example func(t *testing.T) []byte
	rewrite func(t *testing.T, path string) []byte
}

// formats has each format under the name of its golden file.
var formats = map[string]format{
	"stored/backup.json":              stored[state.BackupState](),
	"stored/copy.json":                stored[state.HostStateCopy](),
	"stored/desired.json":             stored[state.ClusterState](),
	"stored/issued.json":              stored[[]state.Issued](),
	"stored/pin.json":                 stored[state.Pin](),
	"stored/pod-candidate.json":       stored[state.PodCandidate](),
	"stored/pod.json":                 stored[state.PodRecord](),
	"stored/record.json":              stored[state.Record](),
	"stored/route.json":               stored[state.Route](),
	"stored/seed.json":                stored[string](),
	"stored/set-aside.json":           stored[api.ID](),
	"stored/gateway-replacement.json": stored[state.GatewayReplacement](),
	"stored/drill.json":               stored[state.DrillState](),
	"stored/tokens.json":              stored[[]state.Token](),
	"stored/consent.json":             stored[state.Consent](),
	"stored/sightings.json":           stored[[]state.Sighting](),
	"stored/token.json":               sent[state.TokenFile](),
	"stored/replaced.json":            stored[[]state.Retirement](),
	"stored/publisher-token.json":     stored[state.PublisherToken](),
	"stored/stock.json":               stored[state.StockHost](),

	"sent/announcement.json":    sent[state.Announcement](),
	"sent/move.json":            sent[state.Move](),
	"sent/access.json":          sent[state.Access](),
	"sent/applicant.json":       sent[state.Applicant](),
	"sent/back-up.json":         sent[state.BackUpRequest](),
	"sent/certificates.json":    sent[[]pki.Summary](),
	"sent/change-reply.json":    sent[state.ChangeReply](),
	"sent/checkup.json":         sent[[]api.Finding](),
	"sent/clients.json":         sent[[]state.Client](),
	"sent/consumers.json":       sent[[]state.Consumer](),
	"sent/drain.json":           sent[state.Fenced[api.ID]](),
	"sent/eject-files.json":     sent[[]state.EjectFile](),
	"sent/history.json":         sent[[]api.Event](),
	"sent/hold.json":            sent[state.HoldRequest](),
	"sent/issuer-request.json":  sent[pki.IssuerRequest](),
	"sent/join.json":            sent[state.Fenced[state.Invitation]](),
	"sent/maintenance.json":     sent[state.Fenced[state.MaintenanceRequest]](),
	"sent/position.json":        sent[state.Position](),
	"sent/prepare.json":         sent[state.Fenced[rpc.None]](),
	"sent/store-probe.json":     sent[state.StoreProbe](),
	"sent/stored-file.json":     sent[state.StoredFile](),
	"sent/store-request.json":   sent[state.StoreRequest](),
	"sent/origin.json":          sent[state.Origin](),
	"sent/tip.json":             sent[state.Tip](),
	"sent/changes-request.json": sent[state.ChangesRequest](),
	"sent/changes.json":         sent[state.Changes](),
	"sent/pace.json":            sent[state.Pace](),
	"sent/probe-reply.json":     sent[state.ProbeReply](),
	"sent/publish.json":         sent[state.Fenced[*state.EndpointSet]](),
	"sent/report.json":          sent[state.Report](),
	"sent/report-request.json":  sent[state.ReportRequest](),
	"sent/request.json":         sent[state.Request](),
	"sent/restore-request.json": sent[state.RestoreRequest](),
	"sent/share.json":           sent[state.Fenced[state.ClusterState]](),
	"sent/share-reply.json":     sent[state.ShareReply](),
	"sent/status-reply.json":    sent[state.StatusReply](),
	"sent/status-request.json":  sent[state.StatusRequest](),
	"sent/claim.json":           sent[state.Claim](),
	"sent/mark.json":            sent[state.Mark](),
	"sent/sums-request.json":    sent[state.SumsRequest](),
	"sent/sums.json":            sent[state.Sums](),
	"sent/usage.json":           sent[[]state.PrefixUsage](),
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return text
}

func formatOf[T any](read func(path string) (T, bool, error), write func(path string, content T) error) format {
	written := func(t *testing.T, content T) []byte {
		path := filepath.Join(t.TempDir(), "written.json")
		must(t, write(path, content))
		return readFile(t, path)
	}
	return format{
		content: reflect.TypeFor[T](),
		example: func(t *testing.T) []byte { return written(t, filled[T](everything)) },
		rewrite: func(t *testing.T, path string) []byte {
			content, _, err := read(path)
			must(t, err)
			return written(t, content)
		},
	}
}

func stored[T any]() format {
	return formatOf(
		func(path string) (T, bool, error) { return state.File[T](path).Read() },
		func(path string, content T) error { return state.File[T](path).Write(content) })
}

func sent[T any]() format {
	return formatOf(func(path string) (content T, _ bool, _ error) {
		text, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(text, &content)
		}
		return content, true, err
	}, func(path string, content T) error {
		text, err := json.MarshalIndent(content, "", "  ")
		if err != nil {
			return err
		}
		return os.WriteFile(path, append(text, '\n'), 0o600)
	})
}

func TestGoldenFilesHoldEveryField(t *testing.T) {
	for name, f := range formats {
		path, want := filepath.Join("testdata", "current", name), f.example(t)
		if *update {
			must(t, os.WriteFile(path, want, 0o644))
		}
		got, _ := os.ReadFile(path)
		if diff := cmp.Diff(string(got), string(want)); diff != "" {
			t.Errorf("%s is out of date; read \"Add a field\" in docs/design/versions.md, and run go test ./pkg/internal/state -update:\n%s", path, diff)
		}
	}
}

// The files under a release's commit were written by its own types, and -update never touches them.
func TestEveryReleasesFilesReadWhole(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*/*/*.json")
	if len(paths) <= len(formats) {
		t.Fatal("the files of earlier releases are missing")
	}
	for _, path := range paths {
		f, known := formats[strings.Replace(strings.SplitN(path, "/", 3)[2], "record-guarded", "record", 1)]
		if !known {
			t.Errorf("%s is in a format that is no longer read", path)
			continue
		}
		after := leavesOf(f.rewrite(t, path))
		// A file is written again in the newest format, and a list of names as the whole level that it stands for.
		for leaf, want := range leavesOf(readFile(t, path)) {
			if after[leaf] != want && !regexp.MustCompile(`^\.format$|\.(features|understands|needs)\.0$`).MatchString(leaf) {
				t.Errorf("%s: %s is %s, and comes back as %q", path, leaf, want, after[leaf])
			}
		}
	}
}

func TestEveryTypeIsInAGoldenFile(t *testing.T) {
	covered := map[string]bool{}
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice:
			visit(typ.Elem())
		case reflect.Struct:
			if typ.PkgPath() == reflect.TypeFor[state.Report]().PkgPath() {
				name, _, _ := strings.Cut(typ.Name(), "[")
				covered[name] = true
				for field := range typ.Fields() {
					visit(field.Type)
				}
			}
		}
	}
	for _, f := range formats {
		visit(f.content)
	}
	sources, _ := filepath.Glob("*.go")
	for _, source := range sources {
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, 0)
		must(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok && spec.Name.IsExported() && !covered[spec.Name.Name] {
				if _, isStruct := spec.Type.(*ast.StructType); isStruct {
					t.Errorf("%s: %s is in no golden file; add it to formats", source, spec.Name)
				}
			}
		}
	}
}

package problem_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

const root = "../../../"

func TestEveryKindHasItsOwnCodeACauseAndACure(t *testing.T) {
	seen := map[api.ProblemCode]bool{}
	for _, k := range problem.Kinds() {
		if seen[k.Code] || k.Code == "" || k.Cure == "" || (k.Cause == "") != (k.Refusal != "") {
			t.Errorf("%+v is incomplete, or has the code of another", *k)
		}
		seen[k.Code] = true
	}
}

var section = regexp.MustCompile(`"([^"]+)" in (docs/\S+\.md)`)

func TestACureNamesOnlySectionsThatExist(t *testing.T) {
	for _, k := range problem.Kinds() {
		for _, match := range section.FindAllStringSubmatch(k.Cure, -1) {
			if page, err := os.ReadFile(root + match[2]); err != nil || !strings.Contains(string(page), "# "+match[1]+"\n") {
				t.Errorf("%s: there is no section %s (%v)", k.Code, match[0], err)
			}
		}
	}
}

func TestThePlannerNamesNoCommandFlagOrPage(t *testing.T) {
	named := regexp.MustCompile(`["\x60: ]\\?"etcd(pivot|ctl) |: etcdpivot [a-z]|--[a-z]|docs/`)
	var literals int
	err := filepath.WalkDir("../plan", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if literal, is := node.(*ast.BasicLit); is {
				literals++
				if named.MatchString(literal.Value) {
					t.Errorf("%s has %s; declare a problem with that cure instead", path, literal.Value)
				}
			}
		}
		return nil
	})
	if err != nil || literals == 0 {
		t.Fatalf("%d literals were read: %v", literals, err)
	}
}

func TestAProblemReadsAsItsCauseAndItsCure(t *testing.T) {
	cordoned := problem.HostCordoned.On("cp-1", "cp-1 is cordoned")
	for want, got := range map[string]error{
		`cp-1 is cordoned; run "etcdpivot uncordon cp-1" once the work on it is done`: cordoned,
		"cp-1 is cordoned":                  cordoned.Brief(),
		"so: cp-1 is cordoned":              cordoned.Brief().After("so: "),
		"full; make room now. Delete this":  problem.DiskFull.New("full").Hinting("Delete this"),
		"x; give --lost some of HOSTS":      problem.UnknownLost.New("x"),
		"x; give --lost some of {HOST}, $1": problem.UnknownLost.On("cp-1", "x").With("{HOST}, $1"),
		"theirs; their {cure}":              problem.Reported(api.Finding{Code: "OfANewerRelease", Cause: "theirs", Cure: "their {cure}"}),
	} {
		if got.Error() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAProblemIsFoundInAnError(t *testing.T) {
	inner := problem.StaleConfig.New("it has changed: %w", fs.ErrExist)
	err := errors.Join(errors.New("first"), fmt.Errorf("applying: %w", inner))
	if !problem.StaleConfig.Is(err) || problem.NoQuorum.Is(err) || !errors.Is(err, fs.ErrExist) || !fail.Unsafe.Is(err) {
		t.Errorf("%v has lost its problem, its cause or its kind", err)
	}
	if got := problem.HostBlocked.Of(err); !got.Same(inner) {
		t.Errorf("got %s, want the problem that the error holds", got.Kind.Code)
	}
	if got := problem.HostBlocked.Of(fs.ErrExist); got.Kind != problem.HostBlocked || got.Cause() != fs.ErrExist.Error() {
		t.Errorf("a plain error became %s: %v", got.Kind.Code, got)
	}
}

package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// operand is the span of a marked expression in a source file.
type operand struct {
	path     string
	from, to int
}

// markedOperands finds the expression after each comment /* guard: NAME */, by that name.
func markedOperands(t *testing.T) map[string][]operand {
	internal, err := filepath.Abs(filepath.Join(root, "pkg", "internal"))
	if err != nil {
		t.Fatal(err)
	}
	operands := map[string][]operand{}
	err = filepath.WalkDir(internal, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, nil, parser.ParseComments)
		if err != nil {
			return err
		}
		for _, group := range file.Comments {
			if marker, is := strings.CutPrefix(strings.TrimSpace(group.Text()), "guard: "); is {
				e := operandAfter(file, group.End())
				operands[marker] = append(operands[marker], operand{path, files.Position(e.Pos()).Offset, files.Position(e.End()).Offset})
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return operands
}

// operandAfter returns the first expression after pos, as far as the next && or ||.
func operandAfter(file *ast.File, pos token.Pos) ast.Expr {
	for node := range ast.Preorder(file) {
		binary, _ := node.(*ast.BinaryExpr)
		logical := binary != nil && (binary.Op == token.LAND || binary.Op == token.LOR)
		if e, is := node.(ast.Expr); is && !logical && e.Pos() >= pos {
			return e
		}
	}
	return nil
}

// overlay writes the sources with every guard made removable, and returns the file that tells go build of them.
func overlay(t *testing.T) string {
	type insertion struct {
		at   int
		text string
	}
	operands := markedOperands(t)
	insertions, used := map[string][]insertion{}, map[string]bool{}
	for _, g := range guards {
		for _, c := range g.conditions {
			if used[c.marker] = true; len(operands[c.marker]) == 0 {
				t.Fatalf("%s: no source has the comment /* guard: %s */", g.name, c.marker)
			}
			for _, op := range operands[c.marker] {
				insertions[op.path] = append(insertions[op.path],
					insertion{op.from, fmt.Sprintf("removable(%q, %s, ", g.name, c.forced)}, insertion{op.to, ")"})
			}
		}
	}
	for marker, marked := range operands {
		if !used[marker] {
			t.Errorf("%s marks the guard %s, which guards_test.go does not take out", marked[0].path, marker)
		}
	}

	dir := t.TempDir()
	replaced := map[string]string{}
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for path, list := range insertions {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		source, pkg := string(content), filepath.Base(filepath.Dir(path))
		slices.SortStableFunc(list, func(a, b insertion) int { return cmp.Compare(b.at, a.at) })
		for _, in := range list {
			source = source[:in.at] + in.text + source[in.at:]
		}
		replaced[path] = write(pkg+"-"+filepath.Base(path), source)
		replaced[filepath.Join(filepath.Dir(path), "removable.go")] = write(pkg+".go", fmt.Sprintf(removable, pkg, removedVar))
	}
	config, err := json.Marshal(struct{ Replace map[string]string }{replaced})
	if err != nil {
		t.Fatal(err)
	}
	return write("overlay.json", string(config))
}

const removable = `package %s

import "os"

var removed = os.Getenv(%q)

func removable[T bool | int | uint64](guard string, forced, value T) T {
	if guard == removed {
		return forced
	}
	return value
}
`

// Package release guards what a release promises to programs that were written against an earlier one.
package release

import (
	"cmp"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/cli"
)

var update = flag.Bool("update", false, "add what is new to the lists in testdata; nothing is ever taken off them")

// keeps fails on each line of the list that is gone, and on each that the list lacks.
func keeps(t *testing.T, file string, now []string) {
	t.Helper()
	path := filepath.Join("testdata", file)
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range promised {
		if !slices.Contains(now, line) {
			t.Errorf("this was released, and is gone or changed: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, now))))
	if *update {
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if added := slices.DeleteFunc(all, func(line string) bool { return slices.Contains(promised, line) }); len(added) > 0 {
		t.Errorf("these become promises; if that is meant, run go test ./test/release -update:\n%s", strings.Join(added, "\n"))
	}
}

var flagLine = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)`)

func output(t *testing.T, args ...string) string {
	var stdout, stderr strings.Builder
	if code := cli.Main(args, &stdout, &stderr); code != 0 {
		t.Fatalf("%q exited with %d: %s", args, code, &stderr)
	}
	return stdout.String()
}

func commands(t *testing.T, path ...string) []string {
	name, help := strings.Join(append([]string{"etcdpivot"}, path...), " "), output(t, append(slices.Clip(path), "--help")...)
	lines := []string{name}
	own, _, _ := strings.Cut(help, "Global Flags:")
	for _, match := range flagLine.FindAllStringSubmatch(own, -1) {
		for _, spelling := range match[1:] {
			if spelling != "" && match[2] != "--help" {
				lines = append(lines, name+" "+spelling)
			}
		}
	}
	if !strings.Contains(help, "[command]") {
		return lines
	}
	for line := range strings.Lines(output(t, slices.Concat([]string{"__completeNoDesc"}, path, []string{""})...)) {
		if child := strings.TrimSpace(line); child != "help" && !strings.HasPrefix(child, ":") && !strings.HasPrefix(child, "-") {
			lines = append(lines, commands(t, append(slices.Clip(path), child)...)...)
		}
	}
	return lines
}

func TestNoCommandOrFlagIsRemoved(t *testing.T) { keeps(t, "commands.txt", commands(t)) }

func TestTheManualNamesEveryCommand(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range commands(t) {
		if words := strings.Fields(line); len(words) == 2 && words[1][0] != '-' && !strings.Contains(string(manual), "| `"+words[1]) {
			t.Errorf("docs/reference/commands.md has no row for %s", line)
		}
	}
}

// The tags of the api package's fields are in the list too, so it also guards the config and the JSON output.
func TestNoExportedNameIsRemovedOrChanged(t *testing.T) {
	files, _ := filepath.Glob("../../pkg/*/*.go")
	var lines []string
	for _, path := range files {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		ast.FileExports(file)
		for _, decl := range file.Decls {
			for _, line := range describe(decl) {
				lines = append(lines, file.Name.Name+": "+line)
			}
		}
	}
	keeps(t, "api.txt", lines)
}

func source(node ast.Node) string {
	var b strings.Builder
	_ = printer.Fprint(&b, token.NewFileSet(), node)
	return strings.Join(strings.Fields(b.String()), " ")
}

// typesOf leaves out the names of parameters, which no caller depends on.
func typesOf(fields *ast.FieldList) string {
	var types []string
	for _, field := range cmp.Or(fields, &ast.FieldList{}).List {
		types = append(types, slices.Repeat([]string{source(field.Type)}, max(len(field.Names), 1))...)
	}
	return "(" + strings.Join(types, ", ") + ")"
}

func describe(decl ast.Decl) (lines []string) {
	if fn, ok := decl.(*ast.FuncDecl); ok {
		if receiver := strings.Trim(typesOf(fn.Recv), "(*)"); receiver != "" && !ast.IsExported(receiver) {
			return nil
		}
		return []string{fmt.Sprintf("func %s %s%s %s", typesOf(fn.Recv), fn.Name, typesOf(fn.Type.Params), typesOf(fn.Type.Results))}
	}
	for _, spec := range decl.(*ast.GenDecl).Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			lines = append(lines, decl.(*ast.GenDecl).Tok.String()+" "+source(spec))
		case *ast.TypeSpec:
			structure, ok := spec.Type.(*ast.StructType)
			if !ok {
				lines = append(lines, "type "+source(spec))
				continue
			}
			lines = append(lines, "type "+spec.Name.Name+" struct")
			for _, field := range structure.Fields.List {
				rest := strings.TrimSpace(source(field.Type) + " " + cmp.Or(field.Tag, &ast.BasicLit{}).Value)
				if len(field.Names) == 0 {
					lines = append(lines, fmt.Sprintf("field %s embeds %s", spec.Name, rest))
				}
				for _, name := range field.Names {
					lines = append(lines, fmt.Sprintf("field %s.%s %s", spec.Name, name, rest))
				}
			}
		}
	}
	return lines
}

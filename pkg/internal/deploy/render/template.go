package render

import (
	"bytes"
	"strconv"
	"strings"
	"text/template"

	"github.com/etcdpivot/etcdpivot/bindata"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// Every value from the config goes through one of these, so that it stays text.
var quoting = template.FuncMap{
	// Go's escapes are all YAML's too.
	"yaml": strconv.Quote,
	// The kubelet expands $(NAME) in arguments.
	"arg": func(s string) string { return strconv.Quote(strings.ReplaceAll(s, "$", "$$")) },
	// systemd expands %-specifiers everywhere, and variables in a command's arguments.
	"unitPath": unitPath,
	"unitArg":  func(s string) string { return unitPath(strings.ReplaceAll(s, "$", "$$")) },
	"join":     strings.Join,
}

func unitPath(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(s) + `"`
}

func writeTemplate(path, name string, v view) error {
	t, err := template.New(name+".tmpl").Funcs(quoting).ParseFS(bindata.Templates, name+".tmpl", "parts.tmpl")
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if err := t.Execute(&out, v); err != nil {
		return err
	}
	return atomicfile.Write(path, out.Bytes(), atomicfile.Public)
}

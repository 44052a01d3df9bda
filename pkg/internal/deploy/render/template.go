package render

import (
	"bytes"
	"strconv"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/etcdpivot/etcdpivot/bindata"
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// Every value from the config goes through one of these, so that it stays text.
var quoting = template.FuncMap{
	// Go's escapes are all YAML's too.
	"yaml": strconv.Quote,
	// The kubelet expands $(NAME) in arguments.
	"arg": func(s string) string { return strconv.Quote(strings.ReplaceAll(s, "$", "$$")) },
	// systemd expands %-specifiers everywhere, and variables in a command's arguments.
	"unitPath":    unitPath,
	"unitArg":     unitArg,
	"unitCommand": UnitCommand,
	"join":        strings.Join,
	"pair": func(s string) string {
		key, value, _ := strings.Cut(s, "=")
		return strconv.Quote(key) + ": " + strconv.Quote(value)
	},
	"amounts": amounts,
}

// amounts needs no quotes, because a valid quantity has no special characters. It is printed in Kubernetes' own form,
// because YAML would read 010 as an octal number.
func amounts(list api.ResourceList) string {
	var parts []string
	for i, amount := range []api.Quantity{list.CPU, list.Memory} {
		if q, err := resource.ParseQuantity(string(amount)); err == nil {
			parts = append(parts, []string{"cpu: ", "memory: "}[i]+resource.NewMilliQuantity(q.MilliValue(), q.Format).String())
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func unitPath(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(s) + `"`
}

func unitArg(s string) string { return unitPath(strings.ReplaceAll(s, "$", "$$")) }

// UnitCommand writes a command for a unit's ExecStart, one argument to a line.
func UnitCommand(args []string) string {
	command := unitPath(args[0])
	for _, arg := range args[1:] {
		command += " \\\n  " + strings.ReplaceAll(unitArg(arg), "\n", `\n`)
	}
	return command
}

func writeTemplate(path, name string, v view) error {
	text, err := execute(name, v)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, atomicfile.Public)
}

func execute[View view | stockView](name string, v View) ([]byte, error) {
	t, err := template.New(name+".tmpl").Funcs(quoting).ParseFS(bindata.Templates, name+".tmpl", "parts.tmpl")
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = t.Execute(&out, v)
	return out.Bytes(), err
}

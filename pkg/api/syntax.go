package api

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

// The YAML library gives the line only inside its message.
var syntaxLine = regexp.MustCompile(`^line (\d+): `)

// slips are syntax mistakes that are hard to see, or that the YAML library's message does not name.
var slips = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile("(?m)^ *```"), "a Markdown code fence was copied with the config; remove the lines that start with ```"},
	{regexp.MustCompile(`(?m)^[^#\n]*[\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}]`), "has a no-break or other special space, as text copied from a web page does; type a plain space"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "is indented with a tab, which YAML forbids; indent with spaces"},
	{
		regexp.MustCompile(`[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|(?m)^[^#\n]*\x{fffd}`),
		"has a control character or a garbled letter; check that it is the right file, and save it as UTF-8 text",
	},
}

func syntaxProblem(err error, text []byte) *Problem {
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(text); at != nil {
			return &Problem{Line: 1 + bytes.Count(text[:at[0]], []byte("\n")), Message: slip.message}
		}
	}
	p := Problem{Message: strings.TrimPrefix(err.Error(), "yaml: ")}
	if m := syntaxLine.FindStringSubmatch(p.Message); m != nil {
		p.Line, _ = strconv.Atoi(m[1])
		p.Message = p.Message[len(m[0]):]
	}
	p.Message = "not YAML or JSON (" + p.Message + "); check brackets, quotes and indentation"
	return &p
}

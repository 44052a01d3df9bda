package api

import (
	"encoding"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// decoder fills a struct from a YAML tree. Unlike the libraries' decoders, it continues after a problem, and records
// each field's line for validation messages.
type decoder struct {
	lines    map[string]int
	problems Problems
}

func (d *decoder) fail(n *yaml.Node, field, format string, args ...any) {
	d.problems = append(d.problems, Problem{Line: n.Line, Field: field, Message: fmt.Sprintf(format, args...)})
}

// failed reports whether field, or one of its parents, could not be read.
func (d *decoder) failed(field string) bool {
	return slices.ContainsFunc(d.problems, func(p Problem) bool {
		rest, ok := strings.CutPrefix(field, p.Field)
		return ok && (p.Field == "" || rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

// lineOf returns the line of field, or of its nearest parent that is in the file.
func (d *decoder) lineOf(field string) int {
	for {
		if line, ok := d.lines[field]; ok || field == "" {
			return line
		}
		field = field[:max(strings.LastIndexAny(field, ".["), 0)]
	}
}

func (d *decoder) decode(n *yaml.Node, v reflect.Value, field string) {
	if _, known := d.lines[field]; !known {
		d.lines[field] = n.Line
	}
	n = resolve(n)
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case isNull(n):
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(n, v.Elem(), field)
	case v.Kind() == reflect.Struct && !isText:
		d.decodeStruct(n, v, field)
	case v.Kind() == reflect.Slice:
		d.decodeList(n, v, field)
	case n.Kind != yaml.ScalarNode:
		d.fail(n, field, "is a list or a map; write a single value, without brackets")
	case strings.ContainsRune(n.Value, utf8.RuneError):
		d.fail(n, field, "has a letter that is not valid UTF-8; save the file as UTF-8, or type the value again")
	default:
		if err := setScalar(v, n.Value); err != nil {
			d.fail(n, field, "%v", err)
		}
	}
}

func (d *decoder) decodeList(n *yaml.Node, v reflect.Value, field string) {
	if n.Kind != yaml.SequenceNode {
		d.fail(n, field, `is not a list; start each entry with "- "`)
		return
	}
	// An empty list stays nil, so that it compares equal to one that was left out.
	v.Grow(len(n.Content))
	v.SetLen(len(n.Content))
	for i, item := range n.Content {
		entry := fmt.Sprintf("%s[%d]", field, i)
		if isNull(resolve(item)) {
			d.fail(item, entry, "is empty; fill it in or remove it")
			continue
		}
		d.decode(item, v.Index(i), entry)
	}
}

func (d *decoder) decodeStruct(n *yaml.Node, v reflect.Value, parent string) {
	names, fields := jsonFields(v.Type())
	if n.Kind != yaml.MappingNode {
		d.fail(n, parent, "is not a map; write fields such as %q", names[0]+": ...")
		return
	}
	seen := map[string]int{}
	for _, e := range entries(n) {
		field := strings.TrimPrefix(parent+"."+e.key.Value, ".")
		i := slices.Index(names, e.key.Value)
		switch line, again := seen[e.key.Value]; {
		case again && e.merged:
		case again:
			d.fail(e.key, field, "is already set on line %d; keep one", line)
		case i < 0:
			d.fail(e.key, quoteOdd(field), "unknown field; %s", suggest(e.key.Value, names))
		default:
			seen[e.key.Value], d.lines[field] = e.key.Line, e.key.Line
			d.decode(e.value, v.FieldByIndex(fields[i].Index), field)
		}
	}
}

type entry struct {
	key, value *yaml.Node
	merged     bool
}

// entries lists a map's own entries, then those merged in with "<<", which they override.
func entries(n *yaml.Node) []entry {
	var own, merged []entry
	for pair := range slices.Chunk(n.Content, 2) {
		sources := []*yaml.Node{resolve(pair[1])}
		if sources[0].Kind == yaml.SequenceNode {
			sources = sources[0].Content
		}
		notMap := func(s *yaml.Node) bool { return resolve(s).Kind != yaml.MappingNode }
		if pair[0].Tag != "!!merge" || slices.ContainsFunc(sources, notMap) {
			own = append(own, entry{key: pair[0], value: pair[1]})
			continue
		}
		for _, source := range sources {
			for _, e := range entries(resolve(source)) {
				merged = append(merged, entry{e.key, e.value, true})
			}
		}
	}
	return append(own, merged...)
}

func setScalar(v reflect.Value, text string) error {
	switch target := v.Addr().Interface().(type) {
	case *netip.Addr:
		addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
		if err != nil && text != "" {
			return fmt.Errorf("%q is not an IP address; write one such as 10.0.0.11 or fd00::11, without a port or mask", text)
		}
		*target = addr.Unmap()
		return nil
	case *netip.AddrPort:
		at, err := netip.ParseAddrPort(text)
		if err != nil {
			return fmt.Errorf(`%q is not an IP address with a port; write one such as 127.0.0.1:2379 or "[::1]:2379"`, text)
		}
		*target = netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
		return nil
	case *Size:
		// Size accepts any value, for reports. A config must not say zero, which would be taken for the default.
		if err := target.UnmarshalText([]byte(text)); err != nil || *target == 0 || *target > 1<<50 {
			return badSize(text)
		}
		return nil
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			*target = true
		case "false", "no", "off":
			*target = false
		default:
			return fmt.Errorf("%q is not a boolean; write true or false", text)
		}
		return nil
	}
	if v.Kind() == reflect.String {
		v.SetString(text)
		return nil
	}
	bits := v.Type().Bits()
	if v.CanInt() {
		bits = 31
	}
	n, err := strconv.ParseUint(text, 10, bits)
	if err != nil || n == 0 {
		return fmt.Errorf("%q cannot be used; write a whole number from 1 to %d", text, ^uint64(0)>>(64-bits))
	}
	v.Set(reflect.ValueOf(n).Convert(v.Type()))
	return nil
}

func jsonFields(t reflect.Type) (names []string, fields []reflect.StructField) {
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			names, fields = append(names, name), append(fields, f)
		}
	}
	return names, fields
}

func suggest(key string, names []string) string {
	squashed := strings.NewReplacer("_", "", "-", "", " ", "").Replace(key)
	for _, name := range names {
		if strings.EqualFold(squashed, name) || strings.EqualFold(squashed+"s", name) || strings.EqualFold(squashed, name+"s") {
			return "write " + name
		}
	}
	return "remove it, or use one of " + strings.Join(names, ", ")
}

// quoteOdd makes an invisible or empty key visible in a message.
func quoteOdd(field string) string {
	if quoted := strconv.QuoteToASCII(field); field == "" || quoted != `"`+field+`"` {
		return quoted
	}
	return field
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

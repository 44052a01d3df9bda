package service

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// ReadFlags returns a program's settings as etcd reads them: a config file replaces all others, and the command line
// overrides the environment. A config file that cannot be read leaves only the flag that names it.
func ReadFlags(args, environment []string, readFile func(path string) ([]byte, error)) (flags state.Flags) {
	for _, entry := range environment {
		if setting, ok := strings.CutPrefix(entry, "ETCD_"); ok {
			name, value, _ := strings.Cut(setting, "=")
			flags = append(flags, state.Flag{Name: strings.ReplaceAll(strings.ToLower(name), "_", "-"), Value: value})
		}
	}
	for i := 1; i < len(args); i++ {
		if f, words := flagAt(args, i); words > 0 {
			flags, i = append(flags, f), i+words-1
		}
	}
	path := flags.Get("config-file")
	if path == "" {
		return flags
	}
	text, _ := readFile(path)
	var file map[string]yaml.Node
	_ = yaml.Unmarshal(text, &file)
	return append(state.Flags{{Name: "config-file", Value: path}}, flagsOfFile("", file)...)
}

// flagAt returns the flag that starts at args[i], and how many words it takes. None of these programs has other arguments.
func flagAt(args []string, i int) (f state.Flag, words int) {
	if !strings.HasPrefix(args[i], "-") {
		return f, 0
	}
	name, value, joined := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
	switch {
	case joined:
		return state.Flag{Name: name, Value: value}, 1
	case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
		return state.Flag{Name: name, Value: args[i+1]}, 2
	}
	return state.Flag{Name: name, Value: "true"}, 1
}

func flagsOfFile(prefix string, file map[string]yaml.Node) (flags state.Flags) {
	for _, key := range slices.Sorted(maps.Keys(file)) {
		node := file[key]
		var section map[string]yaml.Node
		var list []string
		switch {
		case node.Kind == yaml.MappingNode && node.Decode(&section) == nil:
			// The two sections are client-transport-security and peer-transport-security.
			flags = append(flags, flagsOfFile(strings.TrimPrefix(strings.TrimSuffix(key, "transport-security"), "client-"), section)...)
		case node.Kind == yaml.SequenceNode && node.Decode(&list) == nil:
			flags = append(flags, state.Flag{Name: prefix + key, Value: strings.Join(list, ",")})
		case node.Value != "":
			flags = append(flags, state.Flag{Name: prefix + key, Value: node.Value})
		}
	}
	return flags
}

func isPath(f state.Flag) bool {
	return f.Value != "" && (strings.HasSuffix(f.Name, "-dir") || strings.HasSuffix(f.Name, "file"))
}

// WithFlags returns the command line with these flags set, each in the place that it had.
func WithFlags(args []string, flags state.Flags) []string {
	args = slices.Clone(args)
	for _, want := range flags {
		word, found := "--"+want.Name+"="+want.Value, false
		for i := 1; i < len(args); i++ {
			if f, words := flagAt(args, i); f.Name == want.Name {
				if found = true; f.Value != want.Value {
					args = slices.Replace(args, i, i+words, word)
				}
			}
		}
		if !found {
			args = append(args, word)
		}
	}
	return args
}

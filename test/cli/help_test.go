package cli_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	etcdversion "go.etcd.io/etcd/api/v3/version"
)

// completions returns what a shell offers after these words.
func (s *shell) completions(words string) (offers []string) {
	stdout, _ := s.run(0, "__completeNoDesc "+words)
	for line := range strings.Lines(stdout) {
		if !strings.HasPrefix(line, ":") {
			offers = append(offers, strings.TrimSpace(line))
		}
	}
	return offers
}

var listedCommand = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)

func TestEveryHelpHasAnExample(t *testing.T) {
	s := newShell(t)
	commands := []string{""}
	for i := 0; i < len(commands); i++ {
		help, _ := s.run(0, commands[i]+" --help")
		_, rest, _ := strings.Cut(help, "\nExamples:\n")
		if !strings.Contains(rest, strings.TrimSpace("etcdpivot "+commands[i])) {
			t.Errorf("the help of %q has no example of it:\n%s", commands[i], help)
		}
		for _, m := range listedCommand.FindAllStringSubmatch(rest, -1) {
			// Asking for "help" is the example of itself.
			if m[1] != "help" {
				commands = append(commands, strings.TrimSpace(commands[i]+" "+m[1]))
			}
		}
	}
	for _, want := range []string{"render", "completion", "config get", "image save", "sandbox partition"} {
		if !slices.Contains(commands, want) {
			t.Errorf("%q is not among the commands that help lists: %q", want, commands)
		}
	}
}

func TestVersion(t *testing.T) {
	s := newShell(t)
	asJSON, _ := s.run(0, "version -o json")
	var v struct{ Version, Etcd string }
	must(t, json.Unmarshal([]byte(asJSON), &v))
	if text, _ := s.run(0, "version"); v.Version == "" || v.Etcd != etcdversion.Version || !strings.HasPrefix(text, "etcdpivot "+v.Version+" (etcd "+v.Etcd) {
		t.Errorf("got %s and %s", text, asJSON)
	}
}

func TestCompletion(t *testing.T) {
	s := newShell(t)
	for name, mark := range map[string]string{
		"bash": "-F __start_etcdpivot", "zsh": "#compdef etcdpivot", "fish": "complete -c etcdpivot", "powershell": "Register-ArgumentCompleter",
	} {
		if script, _ := s.run(0, "completion "+name); !strings.Contains(script, mark) {
			t.Errorf("the script for %s lacks %q", name, mark)
		}
	}
	for words, want := range map[string]string{"boot": "bootstrap", "wait --for H": "HandOver", "status -o j": "json"} {
		if got := s.completions(words); !slices.Contains(got, want) {
			t.Errorf("after %q: got %q, want %s", words, got, want)
		}
	}
}

package state

import (
	"strings"
	"testing"
	"unicode"
)

func TestPrefixOf(t *testing.T) {
	for key, want := range map[string]string{
		"/registry/pods/default/web":              "/registry/pods/",
		"/registry/example.io/widgets/default/w":  "/registry/example.io/widgets/",
		"/registry/configmaps/default/example.io": "/registry/configmaps/",
		"/registry/example.io":                    "/registry/example.io",
		"/registry/":                              "/registry/",
		"/calico/ipam/v2":                         "/calico/",
		"vault/core/keyring":                      "vault/",
		"compact_rev_key":                         "compact_rev_key",
		"":                                        "",
		"\x1b[2J\xff/x":                           `\x1b[2J\xff/`,
		`say "it"`:                                `say \"it\"`,
		strings.Repeat("k", 500):                  strings.Repeat("k", 100),
	} {
		if got := PrefixOf(key); got != want {
			t.Errorf("PrefixOf(%q) = %q, want %q", key, got, want)
		}
	}
}

func FuzzPrefixOf(f *testing.F) {
	for _, seed := range []string{"", "/", "/registry/", "/registry/a.b", "/registry/pods/x/y", "\x1b[2J/\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if prefix := PrefixOf(key); len(prefix) > 1000 || strings.ContainsFunc(prefix, unicode.IsControl) {
			t.Errorf("%q is not fit for a terminal", prefix)
		}
	})
}

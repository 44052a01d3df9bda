package token_test

import (
	"strings"
	"testing"

	ignition "github.com/coreos/ignition/v2/config/v3_0"
	"golang.org/x/text/encoding/unicode"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/token"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func issue(t *testing.T, join ...string) (*api.Cluster, string) {
	t.Helper()
	cfg := &api.Cluster{Name: "prod", Paths: api.Paths{Binary: "/opt/my $HOME/100%: {{x}}/etcdpivot"}}
	cfg.Default()
	root, err := pki.NewRoot(cfg.Name)
	if err != nil {
		t.Fatal(err)
	}
	text, err := token.Issue(root, cfg, state.Token{ID: "abc", Uses: 2}, join)
	if err != nil {
		t.Fatal(err)
	}
	return cfg, text
}

func TestATokenIsReadAsUsersSaveIt(t *testing.T) {
	_, text := issue(t, "10.0.0.5")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, saved := range map[string]string{"as written": text, "folded": "  " + text[:76] + "\r\n" + text[76:], "with a BOM": "\ufeff" + text, "in UTF-16": utf16} {
		if got, err := token.Read(strings.NewReader(saved), "file"); err != nil || got.Terms.ID != "abc" || got.Join[0] != "10.0.0.5" {
			t.Errorf("%s: %v", name, err)
		}
	}
	for want, saved := range map[string]string{
		"is not a token": "#cloud-config\n" + text, "one line": text + strings.Repeat(" ", 1<<20),
		"cut short": text[:len(text)/2], "newer etcdpivot": strings.Replace(text, "-v1.", "-v2.", 1),
	} {
		if _, err := token.Read(strings.NewReader(saved), "file"); !fail.Invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestIgnitionAcceptsTheUserData(t *testing.T) {
	cfg, text := issue(t, "10.0.0.5")
	data, err := token.Wrap(text, token.Ignition, cfg)
	if err != nil {
		t.Fatal(err)
	}
	parsed, report, err := ignition.Parse(data)
	if err != nil || len(report.Entries) > 0 {
		t.Fatalf("%v: %s", err, report)
	}
	if unit := *parsed.Systemd.Units[0].Contents; !strings.Contains(unit, `ExecStart="/opt/my $HOME/100%%: {{x}}/etcdpivot" join`) {
		t.Errorf("the binary's path has not stayed text:\n%s", unit)
	}
}

func TestUserDataThatNoCloudTakesIsRefused(t *testing.T) {
	cfg, text := issue(t, strings.Fields(strings.Repeat(strings.Repeat("x", 200)+" ", 60))...)
	if _, err := token.Wrap(text, token.CloudInit, cfg); !fail.Invalid.Is(err) {
		t.Errorf("got %v", err)
	}
}

package bundle_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const year = api.Duration(pki.LeafLifetime)

var address = netip.MustParseAddr("10.0.0.11")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func hostBundle(t *testing.T, name string) bundle.Dir {
	t.Helper()
	dir := bundle.Dir(t.TempDir())
	root, err := pki.NewRoot("prod")
	must(t, err)
	_, err = dir.Issuer().Ensure(root, pki.Issuer("prod", name, 1))
	cfg := api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: "prod", Nodes: []api.Node{{Name: name, Address: address}}}
	must(t, errors.Join(err, dir.WriteConfig(cfg), dir.EnsureLeaves(address, year)))
	return dir
}

func TestOpenPrefersWhatTheClusterDecided(t *testing.T) {
	dir := hostBundle(t, "cp-1")
	b, err := bundle.OpenHost(string(dir))
	must(t, err)
	if b.HostName != "cp-1" || b.Credentials().Own != dir.Host() || b.ClientCredentials().Own != dir.APIServerClient() {
		t.Errorf("opened as %q with %v and %v", b.HostName, b.Credentials(), b.ClientCredentials())
	}
	b.State.Config.Image = "applied"
	must(t, dir.StateFile().Write(b.State))
	b, err = bundle.Open(string(dir))
	must(t, err)
	if b.Config().Image != "applied" {
		t.Errorf("got the image %s", b.Config().Image)
	}
}

func TestOpenHostSaysWhatIsWrong(t *testing.T) {
	garble := func(path string) error {
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("{"), 0o600))
	}
	for want, harm := range map[string]func(bundle.Dir) error{
		"render one":              func(d bundle.Dir) error { return os.RemoveAll(d.Path()) },
		"; point --assets at its": func(d bundle.Dir) error { return os.Rename(d.ConfigFile(), d.Path("admin")) },
		"not a host's bundle":     func(d bundle.Dir) error { return os.Remove(d.Issuer().Cert) },
		"holds no certificate":    func(d bundle.Dir) error { return garble(d.Issuer().Cert) },
		"cluster.yaml:1:":         func(d bundle.Dir) error { return garble(d.ConfigFile()) },
		"json is damaged":         func(d bundle.Dir) error { return garble(string(d.StateFile())) },
	} {
		dir := hostBundle(t, "cp-1")
		must(t, harm(dir))
		if _, err := bundle.OpenHost(string(dir)); !fail.Invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want bad usage: %s", err, want)
		}
	}
}

func TestStored(t *testing.T) {
	file := bundle.Dir(t.TempDir()).RecordFile()
	if _, found, err := file.Read(); found || err != nil {
		t.Errorf("before the first write: %t, %v", found, err)
	}
	record := state.Record{MemberID: 1<<64 - 1, Address: address, Retired: true}
	must(t, file.Write(record))
	if got, found, err := file.Read(); got != record || !found || err != nil {
		t.Errorf("read back %+v, %t, %v", got, found, err)
	}
	for content, want := range map[string]string{
		`{"format": 1, "data": {"addedLater": 1}}`:  "<nil>",
		`{"format": 3, "data": {"memberID": "a1"}}`: "run the newer etcdpivot",
		`{"format": 3, "data": ["another shape"]}`:  "run the newer etcdpivot",
		`{"format": 1, "data": {"memberID": "xx"}}`: "is damaged",
		`{"format": 1, "data": {"memb`:              "is damaged",
		`{"format": 1}`:                             "is damaged",
		`{"data": {}}`:                              "is damaged",
		``:                                          "is damaged",
	} {
		must(t, os.WriteFile(string(file), []byte(content), 0o600))
		if _, found, err := file.Read(); !found || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %t, %v; want %s", content, found, err, want)
		}
	}
}

func TestOverwrittenClientPairIsPutBack(t *testing.T) {
	dir := hostBundle(t, "cp-2")
	files := dir.APIServerClient()
	content := func() []byte {
		cert, certErr := os.ReadFile(files.Cert)
		key, keyErr := os.ReadFile(files.Key)
		must(t, errors.Join(certErr, keyErr))
		return append(cert, key...)
	}
	own := content()
	firstNodes, err := hostBundle(t, "cp-1").APIServerClient().Load()
	must(t, errors.Join(err, files.Save(firstNodes)))
	must(t, dir.EnsureLeaves(address, year))
	if !bytes.Equal(content(), own) {
		t.Error("the host's own pair is not back")
	}
}

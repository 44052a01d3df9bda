package render

import (
	"crypto/x509"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const oneNode = `apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {address: 10.0.0.5}
nodes: [{name: cp-1, address: 10.0.0.11}]
`

func parse(t *testing.T, config string) *api.Cluster {
	t.Helper()
	cfg, err := api.Read(strings.NewReader(config), "cluster.yaml", api.ForInstall)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func rendered(t *testing.T, config string) Out {
	t.Helper()
	return rerendered(t, Out(filepath.Join(t.TempDir(), "out")), config)
}

func rerendered(t *testing.T, out Out, config string) Out {
	t.Helper()
	if err := out.All(parse(t, config)); err != nil {
		t.Fatal(err)
	}
	return out
}

// files maps the path of each file below dir to its content.
func files(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[name] = read(t, filepath.Join(dir, name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestTheLayoutIsAsPromised(t *testing.T) {
	got := files(t, string(rendered(t, oneNode)))
	for _, name := range strings.Fields(`
		admin/cluster.yaml admin/pki/ca.crt admin/pki/client.crt admin/pki/client.key admin/private/ca.key
		hosts/cp-1/cluster.yaml hosts/cp-1/pki/ca.crt hosts/cp-1/pki/apiserver-client.crt hosts/cp-1/pki/apiserver-client.key
		hosts/cp-1/manifests/etcdpivot.yaml hosts/cp-1/manifests/etcdpivot-gateway.yaml
		hosts/etcd-bootstrap/cluster.yaml hosts/etcd-bootstrap/manifests/etcdpivot-gateway.yaml
		manifests/rbac.yaml kubeadm-etcd.yaml`) {
		if got[name] == "" {
			t.Errorf("%s is missing or empty", name)
		}
	}
	if _, found := got["hosts/etcd-bootstrap/manifests/etcdpivot.yaml"]; found {
		t.Error("the bootstrap host has a node's pod")
	}
}

func TestKeysAreKeptClose(t *testing.T) {
	out := string(rendered(t, oneNode))
	all := files(t, out)
	for name, content := range all {
		key, want := strings.Contains(content, "PRIVATE KEY"), fs.FileMode(0o644)
		if key {
			want = 0o600
		}
		if info, err := os.Stat(filepath.Join(out, name)); err != nil || info.Mode() != want {
			t.Errorf("%s is not of mode %s: %v, %v", name, want, info, err)
		}
		dir := path.Dir(name)
		if info, err := os.Stat(filepath.Join(out, dir)); path.Base(dir) == "private" && (err != nil || info.Mode().Perm() != 0o700) {
			t.Errorf("%s is open to others: %v, %v", dir, info, err)
		}
		// pki/ is mounted into kube-apiserver.
		if key && path.Base(dir) != "private" && !strings.HasSuffix(name, "client.key") {
			t.Errorf("%s holds a key", name)
		}
		if name != "admin/private/ca.key" && strings.Contains(content, all["admin/private/ca.key"]) {
			t.Errorf("%s holds the root key", name)
		}
	}
}

func TestARerunChangesNothing(t *testing.T) {
	out := rendered(t, oneNode)
	before := files(t, string(out))
	if diff := cmp.Diff(before, files(t, string(rerendered(t, out, oneNode)))); diff != "" {
		t.Error(diff)
	}
}

func TestANewAddressKeepsTheKeys(t *testing.T) {
	out := rendered(t, oneNode)
	before := files(t, string(out))
	after := files(t, string(rerendered(t, out, strings.Replace(oneNode, "10.0.0.11", "10.0.0.99", 1))))
	for name, content := range before {
		if _, key, found := strings.Cut(content, "BEGIN PRIVATE KEY"); found && !strings.Contains(after[name], key) {
			t.Errorf("%s has a new key", name)
		}
	}
	if err := verify(t, out.Admin(), out.Host("cp-1").Host(), "10.0.0.99"); err != nil {
		t.Error(err)
	}
}

func verify(t *testing.T, trusting bundle.Dir, own pki.Files, name string) error {
	t.Helper()
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), DNSName: name}
	opts.Roots.AppendCertsFromPEM([]byte(read(t, trusting.CAFile())))
	opts.Intermediates.AppendCertsFromPEM([]byte(read(t, own.Cert)))
	pair, err := own.Load()
	if err == nil {
		_, err = pair.Cert().Verify(opts)
	}
	return err
}

func TestAnotherRuntimeReplacesTheWorkloads(t *testing.T) {
	got := files(t, string(rerendered(t, rendered(t, oneNode), oneNode+"runtime: Systemd\n").Host("cp-1")))
	workloads := slices.DeleteFunc(slices.Sorted(maps.Keys(got)), func(name string) bool { return !strings.Contains(name, "/etcdpivot") })
	if diff := cmp.Diff([]string{"systemd/etcdpivot-gateway.service", "systemd/etcdpivot.service"}, workloads); diff != "" {
		t.Error(diff)
	}
}

func TestARefusalChangesNothing(t *testing.T) {
	for name, c := range map[string]struct{ remove, config string }{
		"another cluster": {config: strings.Replace(oneNode, "prod", "test", 1)},
		"no root key":     {remove: "admin/private", config: oneNode},
		"no admin bundle": {remove: "admin", config: oneNode},
	} {
		t.Run(name, func(t *testing.T) {
			out := rendered(t, oneNode)
			if c.remove != "" {
				if err := os.RemoveAll(filepath.Join(string(out), c.remove)); err != nil {
					t.Fatal(err)
				}
			}
			before := files(t, string(out))
			if err := out.All(parse(t, c.config)); !fail.Unsafe.Is(err) {
				t.Errorf("got %v, want a refusal as unsafe", err)
			}
			if diff := cmp.Diff(before, files(t, string(out))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

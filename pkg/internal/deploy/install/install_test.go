package install

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	config = `apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {address: 10.0.0.5}
nodes: [{name: cp-1, address: 10.0.0.11}]
`
	systemd = "runtime: Systemd\n"
	// binary is a small program for the units.
	binary = "/bin/true"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rendered(t *testing.T, more string) render.Out {
	t.Helper()
	cfg, err := api.Read(strings.NewReader(config+more), "cluster.yaml", api.ForInstall)
	check(t, err)
	out := render.Out(t.TempDir())
	check(t, out.All(cfg))
	return out
}

func install(t *testing.T, from bundle.Dir, root string) ([]string, error) {
	t.Helper()
	b, err := bundle.OpenHost(string(from))
	check(t, err)
	return Run(t.Context(), b, Options{Root: root, Binary: binary})
}

func installed(t *testing.T, from bundle.Dir, root string) []string {
	t.Helper()
	files, err := install(t, from, root)
	check(t, err)
	return files
}

// identities lists every file below dir, such that a rewrite shows even if the content is the same.
func identities(t *testing.T, dir string) (lines []string) {
	t.Helper()
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			lines = append(lines, fmt.Sprint(path, info.Mode(), info.ModTime(), info.Sys().(*syscall.Stat_t).Ino))
		}
		return err
	}))
	return lines
}

func sameContent(t *testing.T, a, b string) {
	t.Helper()
	first, firstErr := os.ReadFile(a)
	second, err := os.ReadFile(b)
	if err := errors.Join(firstErr, err); err != nil || string(first) != string(second) {
		t.Errorf("%s is not a copy of %s (%v)", b, a, err)
	}
}

func TestStaticPodsGoUnderTheRoot(t *testing.T) {
	from, root := rendered(t, "").Host("cp-1"), t.TempDir()
	want := []string{root + "/etc/kubernetes/manifests/etcdpivot-gateway.yaml", root + "/etc/kubernetes/manifests/etcdpivot.yaml"}
	if diff := cmp.Diff(want, installed(t, from, root)); diff != "" {
		t.Fatal(diff)
	}
	for _, file := range want {
		sameContent(t, from.Path("manifests", filepath.Base(file)), file)
	}
	// The kubelet would load any other file too.
	if all := identities(t, root+"/etc/kubernetes"); len(all) != len(want) {
		t.Errorf("the manifest directory holds %q", all)
	}

	b, err := bundle.OpenHost(root + api.DefaultAssets)
	check(t, err)
	host, err := b.Host().Load()
	check(t, err)
	check(t, host.Cert().VerifyHostname("10.0.0.11"))
	for path, mode := range map[string]fs.FileMode{b.Issuer().Key: 0o600, b.Host().Key: 0o600, b.APIServerClient().Key: 0o600, b.Path(bundle.PrivateDir): 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != mode {
			t.Errorf("%s is not of mode %s: %v, %v", path, mode, info, err)
		}
	}
}

func TestUnitsAreEnabledWithTheirBinary(t *testing.T) {
	// systemd does not look in the last one.
	for _, dir := range []string{"/etc/systemd/system", "/usr/local/lib/systemd/system", "/opt/units"} {
		t.Run(dir, func(t *testing.T) {
			root := t.TempDir()
			installed(t, rendered(t, systemd+"paths: {units: "+dir+"}").Host("cp-1"), root)
			sameContent(t, binary, root+"/usr/local/bin/etcdpivot")
			for _, unit := range []string{"etcdpivot.service", "etcdpivot-gateway.service"} {
				if to, err := os.Readlink(root + "/etc/systemd/system/multi-user.target.wants/" + unit); err != nil || to != dir+"/"+unit {
					t.Errorf("%s is enabled as %q (%v)", unit, to, err)
				}
			}
		})
	}
}

func TestARerunTouchesNothing(t *testing.T) {
	for _, runtime := range []string{"", systemd} {
		from, root := rendered(t, runtime).Host("cp-1"), t.TempDir()
		installed(t, from, root)
		before := identities(t, root)
		installed(t, from, root)
		installed(t, bundle.Dir(root+api.DefaultAssets), root)
		if diff := cmp.Diff(before, identities(t, root)); diff != "" {
			t.Errorf("%s%s", runtime, diff)
		}
	}
}

func TestARerunKeepsWhatTheHostHasLearnt(t *testing.T) {
	from, root := rendered(t, "").Host("cp-1"), t.TempDir()
	installed(t, from, root)
	b, err := bundle.OpenHost(root + api.DefaultAssets)
	check(t, err)
	cluster, moved := state.Identity{Lineage: 7, ID: 7}, netip.MustParseAddr("10.0.0.99")
	b.State.Cluster, b.State.Term, b.State.Config.Nodes[0].Address = cluster, 2, moved
	check(t, errors.Join(
		b.RecordFile().Write(state.Record{Cluster: cluster, MemberID: 9, Address: moved}),
		b.StateFile().Write(b.State), b.WriteConfig(*b.Config()), b.EnsureLeaves(moved, b.Config().Certificates.Lifetime, bundle.ServerNames(b.Config())...),
	))
	before := identities(t, root)
	installed(t, from, root)
	if diff := cmp.Diff(before, identities(t, root)); diff != "" {
		t.Error(diff)
	}
}

func TestARerunKeepsARotatedIssuerAndAnAppliedLifetime(t *testing.T) {
	out, root := rendered(t, ""), t.TempDir()
	installed(t, out.Host("cp-1"), root)
	b, err := bundle.OpenHost(root + api.DefaultAssets)
	check(t, err)
	ca, err := out.Admin().Root().Load()
	check(t, err)
	_, err = b.Issuer().Rotate(ca, pki.Issuer("prod", "cp-1", 1))
	cfg := *b.Config()
	b.State.Config.Certificates.Lifetime /= 2
	check(t, errors.Join(err, b.StateFile().Write(b.State), b.EnsureLeaves(cfg.Nodes[0].Address, b.Config().Certificates.Lifetime, bundle.ServerNames(b.Config())...)))

	before := identities(t, root)
	check(t, out.All(&cfg))
	installed(t, out.Host("cp-1"), root)
	if diff := cmp.Diff(before, identities(t, root)); diff != "" {
		t.Error(diff)
	}
}

func TestARefusalChangesNothing(t *testing.T) {
	out, root := rendered(t, ""), t.TempDir()
	revoked := bundle.Dir(t.TempDir())
	check(t, os.CopyFS(string(revoked), os.DirFS(string(out.Host("cp-1")))))
	ca, err := out.Admin().Root().Load()
	check(t, err)
	_, err = out.Host("cp-1").Issuer().Ensure(ca, pki.Issuer("prod", "cp-1", 2))
	check(t, err)
	installed(t, out.Host("cp-1"), root)

	sibling := rendered(t, "").Host("cp-1")
	_, err = sibling.Issuer().Ensure(ca, pki.Issuer("staging", "cp-1", 3))
	check(t, errors.Join(err, copyFile(out.Admin().CAFile(), sibling.CAFile(), 0o644)))

	before := identities(t, root)
	for want, from := range map[string]bundle.Dir{
		"holds a bundle of another cluster":  sibling,
		"another cluster":                    rendered(t, "").Host("cp-1"),
		"of cp-1, not of etcd-bootstrap":     out.Host(api.BootstrapName),
		"a newer bundle, which revoked this": revoked,
	} {
		if _, err := install(t, from, root); !fail.Unsafe.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal that says %q", err, want)
		}
		if diff := cmp.Diff(before, identities(t, root)); diff != "" {
			t.Errorf("%s:\n%s", want, diff)
		}
	}
}

func TestAnIncompleteBundleInstallsNothing(t *testing.T) {
	for _, missing := range []string{"pki/ca.crt", "manifests/etcdpivot.yaml"} {
		from, root := rendered(t, "").Host("cp-1"), t.TempDir()
		check(t, os.Remove(from.Path(missing)))
		if _, err := install(t, from, root); !fail.Invalid.Is(err) || !strings.Contains(err.Error(), missing) {
			t.Errorf("without %s: got %v, want it named as bad input", missing, err)
		}
		if left := identities(t, root); len(left) > 0 {
			t.Errorf("without %s it wrote %q", missing, left)
		}
	}
}

// within puts every path of an install below dir, so that one that misses its root stays in the test's files.
func within(dir string) string {
	return fmt.Sprintf("paths: {assets: %q, manifests: %q}", dir+"/assets", dir+"/manifests")
}

func TestARootThatIsNoDirectoryIsRefused(t *testing.T) {
	dir := t.TempDir()
	from := rendered(t, within(dir)).Host("cp-1")
	for _, root := range []string{"", from.ConfigFile()} {
		if _, err := install(t, from, root); !fail.Invalid.Is(err) {
			t.Errorf("--root %q: got %v, want bad usage", root, err)
		}
	}
	if left := identities(t, dir); len(left) > 0 {
		t.Errorf("it wrote %q", left)
	}
}

func TestLinksAreFollowedAsTheRootsOwnMachineWould(t *testing.T) {
	outside := t.TempDir()
	for _, target := range []string{outside, strings.Repeat("../", 32) + outside} {
		root := t.TempDir()
		check(t, os.Symlink(target, root+"/link"))
		installed(t, rendered(t, within("/link")).Host("cp-1"), root)
		if escaped := identities(t, outside); len(escaped) > 0 {
			t.Fatalf("through %s it wrote %q", target, escaped)
		}
		for _, file := range []string{"assets/cluster.yaml", "manifests/etcdpivot.yaml"} {
			_, err := os.Stat(filepath.Join(root, outside, file))
			check(t, err)
		}
	}

	root := t.TempDir()
	check(t, os.Symlink("/link", root+"/link"))
	if _, err := install(t, rendered(t, within("/link")).Host("cp-1"), root); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a link to itself gives %v", err)
	}
}

func TestPodsFollowTheClusterOnceTheHostKnowsIt(t *testing.T) {
	from, root := rendered(t, "").Host("cp-1"), t.TempDir()
	files := installed(t, from, root)
	gateway, node := files[0], files[1]
	b, err := bundle.OpenHost(root + api.DefaultAssets)
	check(t, err)
	d := b.State
	d.Cluster, d.Config.Image, d.Config.GatewayImage = state.Identity{Lineage: 1, ID: 1}, "localhost/node:2", "localhost/gateway:2"
	check(t, b.StateFile().Write(d))
	holds := func(file, image string) {
		t.Helper()
		if data, err := os.ReadFile(file); err != nil || !strings.Contains(string(data), image) {
			t.Errorf("%s does not name %s (%v)", file, image, err)
		}
	}

	installed(t, from, root)
	holds(gateway, d.Config.GatewayImage)
	holds(node, api.DefaultImage())

	t.Log("A rollout has moved the node to its other name.")
	other := filepath.Join(filepath.Dir(node), render.NodeNames[1]+".yaml")
	check(t, os.Rename(node, other))
	before := identities(t, filepath.Dir(node))
	if diff := cmp.Diff([]string{gateway, other}, installed(t, from, root)) + cmp.Diff(before, identities(t, filepath.Dir(node))); diff != "" {
		t.Error(diff)
	}

	t.Log("Its manifest is lost.")
	check(t, os.Remove(other))
	installed(t, from, root)
	holds(node, d.Config.Image)
}

func TestTheNoteOfASeedGoesAlong(t *testing.T) {
	from, root := rendered(t, "").Host(api.BootstrapName), t.TempDir()
	check(t, errors.Join(from.FoundingSnapshotFile().Write("prod.db"), os.Truncate(string(from.FoundingSnapshotFile()), 5)))
	if _, err := install(t, from, root); !fail.Invalid.Is(err) || len(identities(t, root)) > 0 {
		t.Errorf("with a damaged note: got %v, want bad input and no file", err)
	}
	check(t, from.FoundingSnapshotFile().Write("prod.db"))
	installed(t, from, root)
	sameContent(t, string(from.FoundingSnapshotFile()), string(bundle.Dir(root+api.DefaultAssets).FoundingSnapshotFile()))
}

func TestKeysThatTheUserHasAddedGoAlongAndAreNotOverwritten(t *testing.T) {
	from, root := rendered(t, "").Host("cp-1"), t.TempDir()
	to := bundle.Dir(filepath.Join(root, "etc", "etcdpivot"))
	check(t, errors.Join(os.WriteFile(from.S3Credentials(), []byte("first"), 0o644), os.WriteFile(from.DrillIdentity(), []byte("identity"), 0o644)))
	installed(t, from, root)
	check(t, os.WriteFile(to.S3Credentials(), []byte("rotated"), 0o644))
	installed(t, from, root)
	for path, want := range map[string]string{to.S3Credentials(): "rotated", to.DrillIdentity(): "identity"} {
		got, err := os.ReadFile(path)
		check(t, err)
		if info, err := os.Stat(path); err != nil || string(got) != want || info.Mode().Perm() != 0o600 {
			t.Errorf("%s holds %q, want %q with mode 0600 (%v, %v)", path, got, want, info, err)
		}
	}
}

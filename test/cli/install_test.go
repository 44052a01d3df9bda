package cli_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/cli"
)

// embedded runs a command as a program that imports pkg/cli does, which this test binary is.
func embedded(t *testing.T, code int, says string, args ...string) {
	t.Helper()
	var out strings.Builder
	if got := cli.Main(args, &out, &out); got != code || !strings.Contains(out.String(), says) {
		t.Errorf("%q: want exit code %d and %q, got %d:\n%s", args, code, says, got, &out)
	}
}

func TestAProgramThatImportsTheCLIIsNotTakenForEtcdpivot(t *testing.T) {
	s := newShell(t)
	s.write("cluster.yaml", s.config(false)+"runtime: Systemd\n")
	s.run(0, render)
	at := func(path string) string { return filepath.Join(s.dir, path) }
	install := []string{"install", "--assets", at("prod/hosts/cp-1"), "--root", at("root")}
	self, err := os.Executable()
	must(t, err)

	embedded(t, 2, "--binary", install...)
	embedded(t, 2, "is not etcdpivot", append(install, "--binary", self)...)
	embedded(t, 2, "is not etcdpivot", append(install, "--binary", at("cluster.yaml"))...)
	embedded(t, 2, "--binary", "image", "save", "--out", at("image.tar"))
	t.Setenv("ETCDPIVOT_BIN", at("missing"))
	embedded(t, 1, "$ETCDPIVOT_BIN", "sandbox", "run", "--no-kube", "--timeout", "5s")
	for _, path := range []string{"root", "image.tar"} {
		if _, err := os.Stat(at(path)); err == nil {
			t.Fatalf("a refused command wrote %s", path)
		}
	}

	embedded(t, 0, "etcdpivot.service", append(install, "--binary", program)...)
	want, wantErr := os.ReadFile(program)
	got, err := os.ReadFile(at("root/usr/local/bin/etcdpivot"))
	if must(t, errors.Join(wantErr, err)); !bytes.Equal(got, want) {
		t.Error("the installed binary is not the one that was named")
	}
}

func TestAProgramThatImportsTheCLIRunsTheMemberAndNotItself(t *testing.T) {
	// The agent starts its member like this. Without its socket, the member says who may run it.
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "run-member", "-v", "0")
	cmd.Env = []string{ownMainVar + "=1"}
	if out, err := cmd.CombinedOutput(); !strings.Contains(string(out), "is run by the agent") {
		t.Errorf("got %v:\n%s", err, out)
	}
}

func TestDoctorAndInstallObjectToASecondCluster(t *testing.T) {
	s := newShell(t)
	s.env = []string{"PATH=" + s.dir}
	for _, name := range []string{"prod", "events"} {
		config := strings.Replace(s.config(false), "name: prod", "name: "+name, 1)
		s.write("cluster.yaml", config+fmt.Sprintf("paths: {assets: %q, manifests: %q}\n", s.dir+"/etc/"+name, s.dir+"/manifests"))
		s.run(0, "render --config cluster.yaml --out "+name)
	}
	s.run(0, "install --assets prod/hosts/cp-1")
	s.fails(3, "install --assets events/hosts/cp-1", `cluster "prod"`)
	if out, _ := s.run(1, "doctor --assets events/hosts/cp-1"); !strings.Contains(out, `cluster "prod"`) {
		t.Errorf("doctor says:\n%s", out)
	}
}

package backups

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// kubeShell is a user's shell, with kubectl, in a one-node cluster that has the archive on.
type kubeShell struct {
	*e2e.Cluster
	dir string
}

// startKubeShell runs all of kube-controller-manager's controllers, of which a sandbox usually has only a few.
func startKubeShell(t *testing.T, apiServerFlags ...string) kubeShell {
	t.Helper()
	programs, wrappers := os.Getenv("KUBE_BIN_DIR"), t.TempDir()
	if programs == "" && os.Getenv("ETCDPIVOT_REQUIRE_SANDBOX") == "" {
		t.Skip(`KUBE_BIN_DIR is not set; "make kube" prints it`)
	}
	const everyController = `--controllers='*' --kube-api-qps=200 --kube-api-burst=200 --pvclaimbinder-sync-period=1s ` +
		`--service-account-private-key-file="$(dirname "${1#*=}")/serving.key"`
	for program, added := range map[string]string{
		sandbox.APIServer:         strings.Join(apiServerFlags, " "),
		sandbox.ControllerManager: everyController,
	} {
		script := fmt.Sprintf("#!/bin/sh\nexec %q \"$@\" %s\n", filepath.Join(programs, program), added)
		if err := os.WriteFile(filepath.Join(wrappers, program), []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	c := e2e.Start(t, sandbox.Options{Nodes: 1, KubeBinDir: wrappers, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving)})
	c.Archived(1)
	s := kubeShell{c, t.TempDir()}
	s.write("shelves.yaml", shelves)
	s.do("kubectl apply -f shelves.yaml; kubectl wait --for condition=Established -f shelves.yaml")
	return s
}

// in returns the same shell for a subtest.
func (s kubeShell) in(t *testing.T) kubeShell {
	return kubeShell{&e2e.Cluster{Sandbox: s.Sandbox, T: t, Ctx: s.Ctx}, s.dir}
}

func (s kubeShell) env() []string {
	path := "PATH=" + filepath.Dir(e2e.Binary) + ":" + os.Getenv("KUBE_BIN_DIR") + ":" + os.Getenv("PATH")
	return append(s.Client().Env(), path, "HOME="+s.dir)
}

func (s kubeShell) sh(script string) sandbox.Result {
	return s.Client().Run(s.Ctx, sandbox.Command{Args: []string{"bash", "-euo", "pipefail", "-c", `cd "$0"; ` + script, s.dir}, Env: s.env()})
}

// do runs a script that must succeed, and returns its output.
func (s kubeShell) do(script string) string {
	s.T.Helper()
	result := s.sh(script)
	s.Must(result.Err())
	return result.Stdout
}

// prints waits until the script's output is this.
func (s kubeShell) prints(script, want string) {
	s.T.Helper()
	s.Eventually(func() error {
		if result := s.sh(script); result.Err() != nil || strings.TrimSpace(result.Stdout) != want {
			return fmt.Errorf("%s printed %q, not %q: %s", script, result.Stdout, want, result.Stderr)
		}
		return nil
	})
}

func (s kubeShell) write(name, text string) {
	s.T.Helper()
	s.Must(os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

// namespace creates one, and applies the manifests in it.
func (s kubeShell) namespace(name, manifests string) {
	s.T.Helper()
	s.write(name+"-made.yaml", "# What the user made.\n"+manifests)
	s.do(fmt.Sprintf("kubectl create namespace %[1]s; kubectl -n %[1]s apply -f %[1]s-made.yaml", name))
}

// now returns the present revision, once the archive has it.
func (s kubeShell) now() int64 {
	s.T.Helper()
	revision := s.Put("/mark")
	s.Archived(revision)
	return revision
}

// saveSnapshot returns its path.
func (s kubeShell) saveSnapshot() string {
	s.T.Helper()
	return s.SnapshotReport("save", "--store", s.Path("by-hand")).Location
}

// getAndDelete writes the namespace's objects to NAME.yaml, deletes it, and returns what "snapshot get" said.
func (s kubeShell) getAndDelete(namespace string) sandbox.Result {
	s.T.Helper()
	result := s.sh(fmt.Sprintf("etcdpivot snapshot get --from %s -n %s >%[2]s.yaml", s.saveSnapshot(), namespace))
	s.Must(result.Err())
	s.do("kubectl delete namespace " + namespace)
	return result
}

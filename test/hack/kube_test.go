// Package hack tests the scripts behind the Makefile.
package hack

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// bare runs kube.sh on a machine that has neither Kubernetes nor conda, and whose release site is a local one.
func bare(t *testing.T, cache, site string) (stdout, stderr string, err error) {
	t.Helper()
	path := t.TempDir()
	for _, name := range []string{"bash", "chmod", "curl", "dirname", "go", "mkdir", "mv", "rm", "sha256sum"} {
		found, err := exec.LookPath(name)
		if err = errors.Join(err, os.Symlink(found, filepath.Join(path, name))); err != nil {
			t.Fatal(err)
		}
	}
	var out, said strings.Builder
	cmd := exec.CommandContext(t.Context(), filepath.Join(programs.Root(), "hack", "kube.sh"))
	cmd.Env = []string{"PATH=" + path, "HOME=" + t.TempDir(), "ETCDPIVOT_CACHE=" + cache, "KUBE_RELEASE_URL=" + site}
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", &out, &said
	err = cmd.Run()
	return strings.TrimSpace(out.String()), said.String(), err
}

func TestOfficialDownloadIsCheckedAndKept(t *testing.T) {
	// Go's build cache for tests does not see the files that a child process reads.
	if _, err := os.ReadFile(filepath.Join(programs.Root(), "hack", "kube.sh")); err != nil {
		t.Fatal(err)
	}
	var tampered atomic.Bool
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, ok := strings.CutPrefix(r.URL.Path, "/v1.34.3/bin/linux/"+runtime.GOARCH+"/")
		switch program, sum := strings.CutSuffix(name, ".sha256"); {
		case !ok:
			http.NotFound(w, r)
		case sum:
			fmt.Fprintf(w, "%x", sha256.Sum256([]byte(program)))
		case tampered.Load():
			fmt.Fprint(w, "something else")
		default:
			fmt.Fprint(w, program)
		}
	}))
	defer site.Close()
	cache := filepath.Join(t.TempDir(), "a cache")

	tampered.Store(true)
	if _, said, err := bare(t, cache, site.URL); err == nil || !strings.Contains(said, "does not match its checksum") {
		t.Fatalf("a tampered download: %v\n%s", err, said)
	}
	tampered.Store(false)
	dir, said, err := bare(t, cache, site.URL)
	if err != nil {
		t.Fatalf("%v\n%s", err, said)
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager"} {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if content, _ := os.ReadFile(path); err != nil || string(content) != name {
			t.Errorf("%s holds %q: %v", name, content, err)
		}
	}
	site.Close()
	if again, said, err := bare(t, cache, site.URL); err != nil || again != dir {
		t.Errorf("with a full cache and no site: %q, %v\n%s", again, err, said)
	}
}

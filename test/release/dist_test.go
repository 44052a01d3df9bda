//go:build dist

package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

const (
	distVersion = "9.8.7-test"
	distName    = "etcdpivot-" + distVersion + "-linux-" + runtime.GOARCH
)

func distEnv() []string {
	return append(os.Environ(), "ROOT="+programs.Root(), "VERSION="+distVersion, "PLATFORMS=linux/"+runtime.GOARCH, "NAME="+distName)
}

var buildDist = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(programs.Root(), "bin", "test", "dist")
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	cmd := exec.Command(filepath.Join(programs.Root(), "hack", "dist.sh"))
	cmd.Env = append(distEnv(), "DIST="+dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the release: %w\n%s", err, out)
	}
	return dir, nil
})

// dist returns the directory of a release, which is built once for all tests.
func dist(t *testing.T) string {
	t.Helper()
	dir, err := buildDist()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

const shellFunctions = `
# copy_source DIR copies what a commit of the checkout would hold.
copy_source() {
	mkdir "$1"
	git -C "$ROOT" ls-files -z --cached --others --exclude-standard | tar -C "$ROOT" --null --ignore-failed-read -cT - | tar -xC "$1"
}

# dpkg_in DIR ARG... runs dpkg on a root of its own, which is empty at first.
dpkg_in() {
	mkdir -p "$1/var/lib/dpkg"
	PATH=$PATH:/usr/sbin:/sbin unshare --map-root-user dpkg --root="$PWD/$1" --log=/dev/null --path-include='*' "${@:2}"
}
`

// shell runs a script in a new directory, which it returns. $DIST holds the release, whose files start with $NAME.
func shell(t *testing.T, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-euxo", "pipefail", "-c", shellFunctions+script)
	cmd.Dir, cmd.Env = t.TempDir(), append(distEnv(), "DIST="+dist(t))
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Fatal(err)
	}
	return cmd.Dir
}

func needs(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			t.Fatalf("%v; install the packages that CONTRIBUTING.md lists under Releasing", err)
		}
	}
}

func TestDistIsReproducible(t *testing.T) {
	shell(t, `
copy_source copy
(umask 077 && TZ=Asia/Tokyo DIST=$PWD/second unshare --map-root-user --uts sh -c 'hostname elsewhere && copy/hack/dist.sh')
diff "$DIST/SHA256SUMS" second/SHA256SUMS
`)
}

func TestDistChecksumsCoverEveryFile(t *testing.T) {
	shell(t, `
cd "$DIST"
sha256sum --check --strict SHA256SUMS
diff <(cut -c67- SHA256SUMS | sort) <(printf '%s\n' "$NAME".{cdx.json,deb,oci.tar,rpm,tar.gz} | sort)
diff <(cut -c67- SHA256SUMS | sort) <(ls | grep -vx SHA256SUMS | sort)
`)
}

func TestDistArchiveRunsOutsideTheCheckout(t *testing.T) {
	shell(t, `
tar -xOf "$DIST/$NAME.oci.tar" index.json | grep "localhost/etcdpivot:$VERSION"
tar -xzf "$DIST/$NAME.tar.gz"
cd "$NAME"
./etcdpivot version | grep "^etcdpivot $VERSION "
./etcdpivot sandbox run --no-kube
`)
}

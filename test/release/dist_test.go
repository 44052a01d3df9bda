//go:build dist

package release

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// The release is built from the checkout and from a copy elsewhere, and then used as a user would.
const distScript = `
mkdir copy unpacked
git -C "$ROOT" ls-files -z --cached --others --exclude-standard | tar -C "$ROOT" --null --ignore-failed-read -cT - | tar -xC copy
DIST=$PWD/first "$ROOT/hack/dist.sh"
(umask 077 && DIST=$PWD/second copy/hack/dist.sh)
cmp first/SHA256SUMS second/SHA256SUMS
(cd first && sha256sum --check SHA256SUMS)
rm -r copy

name=etcdpivot-$VERSION-${PLATFORMS/\//-}
tar -xOf "first/$name.oci.tar" index.json | grep "localhost/etcdpivot:$VERSION"
tar -xzf "first/$name.tar.gz" -C unpacked
cd "unpacked/$name"
./etcdpivot version | grep "^etcdpivot $VERSION "
./etcdpivot sandbox run --no-kube
`

func TestDistIsReproducibleAndRunsOutsideTheCheckout(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "bash", "-euxo", "pipefail", "-c", distScript)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "ROOT="+programs.Root(), "VERSION=9.8.7-test", "PLATFORMS=linux/"+runtime.GOARCH)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

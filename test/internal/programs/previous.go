package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const previousCommit = "b8659fa"

// PreviousRelease returns the directory of the previous release's source, with its binary in bin/. It builds that once, into the user's cache.
func PreviousRelease() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "etcdpivot", "release-"+previousCommit)
	unlock, err := Lock(dir)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(filepath.Join(dir, "bin", "etcdpivot")); err == nil {
		return dir, nil
	}
	// The binary gets its name last, so that an interrupted build is not taken for a whole one.
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", `mkdir -p "$1"
		git archive "$0" | tar -x -C "$1"
		cd "$1"
		CGO_ENABLED=0 go build -buildvcs=false -o "bin/building-$$" ./cmd/etcdpivot
		mv "bin/building-$$" bin/etcdpivot`, previousCommit, dir)
	cmd.Dir = Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the previous release, which takes a clone that has commit %s: %w\n%s", previousCommit, err, out)
	}
	return dir, nil
}

// AgeKeygen builds age-keygen, in the version of age that etcdpivot uses.
func AgeKeygen() (string, error) {
	return build(Root(), "filippo.io/age/cmd/age-keygen", filepath.Join("stock", "age-keygen"))
}

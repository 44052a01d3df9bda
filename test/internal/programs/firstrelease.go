package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const firstReleaseCommit = "c80f057"

// FirstRelease returns the directory of the first release's source, with its binary in bin/. It builds that once, into the user's cache.
func FirstRelease() (string, error) {
	building.Lock()
	defer building.Unlock()
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "etcdpivot", "release-"+firstReleaseCommit)
	if _, err := os.Stat(filepath.Join(dir, "bin", "etcdpivot")); err == nil {
		return dir, nil
	}
	// The binary gets its name last, so that an interrupted build is not taken for a whole one.
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", `mkdir -p "$1"
		git archive "$0" | tar -x -C "$1"
		cd "$1"
		CGO_ENABLED=0 go build -buildvcs=false -o "bin/building-$$" ./cmd/etcdpivot
		mv "bin/building-$$" bin/etcdpivot`, firstReleaseCommit, dir)
	cmd.Dir = Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the first release, which takes a clone that has commit %s: %w\n%s", firstReleaseCommit, err, out)
	}
	return dir, nil
}

// AgeKeygen builds age-keygen, in the version of age that etcdpivot uses.
func AgeKeygen() (string, error) {
	return build(Root(), "filippo.io/age/cmd/age-keygen", filepath.Join("stock", "age-keygen"))
}

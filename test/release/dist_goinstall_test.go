//go:build dist

package release

import "testing"

// Unlike a build in a checkout, "go install" at a version refuses a replace directive, and sees only what goes into
// the module's zip file. It runs here without a network, and with a module cache of its own, so that the made-up tag
// stays out of the real one. The real one serves the dependencies.
func TestDistGoInstallFromAGitURL(t *testing.T) {
	shell(t, `
go mod download -C "$ROOT"
copy_source source
export GIT_CONFIG_GLOBAL=$PWD/gitconfig
git -C source init --quiet
git -C source add --all
git -C source -c user.name=test -c user.email=test@example.invalid commit --quiet --message Release
git -C source tag v0.98.7

module=github.com/etcdpivot/etcdpivot
git config --global "url.file://$PWD/source.insteadOf" "https://$module"
# With -trimpath the dependencies that the release has compiled are not compiled again.
GOPROXY=file://$(go env GOMODCACHE)/cache/download GOPRIVATE=$module GOSUMDB=off GOMODCACHE=$PWD/modules GOBIN=$PWD/bin \
	GOFLAGS='-trimpath -modcacherw' CGO_ENABLED=0 unshare --map-root-user --net go install "$module/cmd/etcdpivot@v0.98.7"

go version -m bin/etcdpivot | grep -P "^\tmod\t$module\tv0.98.7\th1:"
bin/etcdpivot version | grep -w 0.98.7
rm -rf source modules
bin/etcdpivot sandbox run --no-kube
`)
}

//go:build dist

package release

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// The root holds the package and Kubernetes, and no shell or C library. It is entered with pivot_root, because a
// process under chroot may not make the sandbox's user namespace.
func TestDistDebRunsAWholeInstallInACleanRoot(t *testing.T) {
	needs(t, "dpkg")
	shell(t, `
dpkg_in root --install "$DIST/$NAME.deb"
test "$(dpkg-query --admindir=root/var/lib/dpkg -Wf '${Status} ${Version}' etcdpivot)" = "install ok installed 9.8.7~test-1"
root/usr/bin/etcdpivot version | grep "^etcdpivot $VERSION "

kube=$("$ROOT/hack/kube.sh")
mkdir root/{dev,proc,tmp,kube,old}
cp "$kube"/kube-{apiserver,controller-manager} root/kube
# Some builds of Kubernetes ask for the dynamic loader, though for no library.
cp --parents /lib*/ld-linux* root
unshare --map-root-user --mount bash -euxc '
	mount --bind root root
	mount --rbind /dev root/dev
	mount --rbind /proc root/proc
	cd root
	PATH=$PATH:/usr/sbin:/sbin pivot_root . old
	cd /
	export PATH=/usr/bin TMPDIR=/tmp HOME=/tmp KUBE_BIN_DIR=/kube
	exec etcdpivot sandbox run
' | tee summary
grep '^ok  *no orphan' summary
`)
}

func TestDistDebLeavesAClusterAlone(t *testing.T) {
	needs(t, "dpkg", "systemctl")
	shell(t, `
# Without scripts or triggers, dpkg can do nothing but write and remove the package's files.
dpkg-deb --control "$DIST/$NAME.deb" control
diff <(find control -type f -size +0 | sort) <(printf '%s\n' control/control control/md5sums)

dpkg_in root --install "$DIST/$NAME.deb"
cat >cluster.yaml <<END
apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {node: cp-1}
runtime: Systemd
nodes: [{name: cp-1, address: 10.77.0.11}]
END
unshare --map-root-user --net root/usr/bin/etcdpivot render --config cluster.yaml --out prod
unshare --map-root-user --net root/usr/bin/etcdpivot install --assets prod/hosts/cp-1 --root "$PWD/root"
cmp root/usr/bin/etcdpivot root/usr/local/bin/etcdpivot
grep '^ExecStart=.*/usr/local/bin/etcdpivot' root/etc/systemd/system/etcdpivot.service

host_files() { tar -C root --sort=name --exclude=var/lib/dpkg -c etc usr/local var | sha256sum; }
before=$(host_files)
# To dpkg, installing the same version again is an upgrade.
dpkg_in root --install "$DIST/$NAME.deb"
test "$(host_files)" = "$before"
dpkg_in root --purge etcdpivot
test "$(host_files)" = "$before"
test "$(find root/usr -type f)" = root/usr/local/bin/etcdpivot
`)
}

func TestDistRPMInstallsWhatTheDebDoes(t *testing.T) {
	needs(t, "dpkg", "rpm")
	shell(t, `
package=$DIST/$NAME.rpm
rpm_in() { unshare --map-root-user rpm --root "$PWD/rpm" --dbpath /var/lib/rpm "$@"; }
test "$(rpm_in -qp --qf '%{NAME} %{VERSION} %{RELEASE} %{ARCH} %{LICENSE}' "$package")" = "etcdpivot 9.8.7~test 1 $(uname -m) Apache-2.0"
test -z "$(rpm_in -qp --scripts --triggers "$package")"
rpm_in --install "$package"
rpm_in --verify etcdpivot
rpm/usr/bin/etcdpivot version | grep "^etcdpivot $VERSION "
tar -xOf "$DIST/$NAME.tar.gz" "$NAME/etcdpivot" | cmp - rpm/usr/bin/etcdpivot

# The two families differ only in where they keep licenses and zsh's completions.
dpkg_in deb --install "$DIST/$NAME.deb"
mkdir -p deb/usr/share/licenses/etcdpivot
mv deb/usr/share/doc/etcdpivot/copyright deb/usr/share/licenses/etcdpivot/LICENSE
mv deb/usr/share/zsh/{vendor-completions,site-functions}
diff -r deb/usr rpm/usr

rpm_in --erase etcdpivot
test -z "$(find rpm/usr -path 'rpm/*etcdpivot*')"
`)
}

func TestDistCompletionsWorkInEachShell(t *testing.T) {
	needs(t, "dpkg", "fish", "zsh")
	shell(t, `
dpkg_in root --install "$DIST/$NAME.deb"
export HOME=$PWD PATH=$PWD/root/usr/bin:$PATH XDG_DATA_DIRS=$PWD/root/usr/share

# Each shell has to find the file by itself.
bash --norc -c '
	source /usr/share/bash-completion/bash_completion
	_completion_loader etcdpivot
	read -ra spec < <(complete -p etcdpivot)
	COMP_WORDS=(etcdpivot snapshot ver) COMP_CWORD=2 COMP_LINE="etcdpivot snapshot ver" COMP_POINT=22
	"${spec[-2]}"
	echo "${COMPREPLY[@]}"
' | grep -x verify
fish -c 'complete --do-complete "etcdpivot snapshot ver"' | grep ^verify
zsh -fc '
	fpath+=($XDG_DATA_DIRS/zsh/vendor-completions)
	autoload compinit && compinit -uD
	zmodload zsh/zpty
	zpty terminal zsh -fi
	zpty -w terminal "fpath=($fpath); autoload compinit; compinit -uD; print ready\$?"
	zpty -r terminal seen "*ready0*"
	zpty -w terminal "$(printf "etcdpivot snapshot ver\t") --help; exit"
	zpty -r terminal
' | grep 'etcdpivot snapshot verify .*\[flags]'
`)
}

func TestDistVersionsSortInReleaseOrder(t *testing.T) {
	needs(t, "dpkg", "rpm")
	var earlier string
	for _, version := range []string{
		"my_nightly", "0.2.0-dev", "0.2.0-rc.1", "0.2.0-rc.1-3-gabc1234", "0.2.0-rc.2", "0.2.0", "0.2.0-dirty",
		"0.2.1-3-gabc1234", "0.2.1-3-gabc1234-dirty", "0.2.1-12-g0123abc", "0.2.2-pre-view", "0.10.0",
	} {
		out, err := exec.Command(filepath.Join(programs.Root(), "hack", "package-version.sh"), version).Output()
		if err != nil {
			t.Fatalf("%s: %v", version, err)
		}
		later := strings.TrimSpace(string(out))
		if out, err := exec.Command("dpkg", "--validate-version", later).CombinedOutput(); err != nil || strings.Contains(later, "-") {
			t.Errorf("%s gives %s, which dpkg refuses or which has the hyphen that rpm forbids: %s", version, later, out)
		}
		if earlier != "" {
			if err := exec.Command("dpkg", "--compare-versions", earlier+"-1", "lt", later+"-1").Run(); err != nil {
				t.Errorf("dpkg does not sort %s before %s: %v", earlier, later, err)
			}
			order, err := exec.Command("rpm", "--eval", `%{lua: print(rpm.vercmp("`+earlier+`", "`+later+`"))}`).Output()
			if err != nil || string(order) != "-1\n" {
				t.Errorf("rpm does not sort %s before %s: %s, %v", earlier, later, order, err)
			}
		}
		earlier = later
	}
}

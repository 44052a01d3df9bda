# The .deb and the .rpm. hack/package.sh sets the variables, and stages the files that src names.
#
# There are no scripts, units or files under /etc, /var or /usr/local here. Those belong to "etcdpivot install", so
# that a package manager, which may run on all nodes at once, never starts, stops or deletes any part of a cluster.
name: etcdpivot
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
arch: ${PACKAGE_ARCH}
section: admin
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |-
  runs etcd for Kubernetes control planes
  etcdpivot starts etcd on a temporary host, moves it onto the control-plane
  nodes, and keeps it healthy there. Installing this package starts nothing.
rpm:
  # The default is the name of the machine that builds.
  buildhost: localhost
contents:
  - {src: etcdpivot, dst: /usr/bin/etcdpivot}
  - {src: man/*.1.gz, dst: /usr/share/man/man1/}
  - {src: completion.bash, dst: /usr/share/bash-completion/completions/etcdpivot}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/etcdpivot.fish}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_etcdpivot, packager: deb}
  - {src: completion.zsh, dst: /usr/share/zsh/site-functions/_etcdpivot, packager: rpm}
  - {src: doc, dst: /usr/share/doc/etcdpivot, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/etcdpivot/copyright, packager: deb}
  - {dst: /usr/share/licenses/etcdpivot, type: dir, packager: rpm}
  - {src: LICENSE, dst: /usr/share/licenses/etcdpivot/LICENSE, type: license, packager: rpm}

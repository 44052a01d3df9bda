#!/usr/bin/env bash
# package.sh BINARY ARCH VERSION PACKER MAN OUT writes OUT.deb and OUT.rpm, for dist.sh. The paths are absolute.
# BINARY may be for another architecture, so PACKER, the same build for this machine, writes the completions.
# MAN is the directory of the man pages.
set -euo pipefail
cd "$(dirname "$0")/.."
binary=$1 arch=$2 version=$3 packer=$4 man=$5 out=$6

nfpm=$(hack/tool.sh nfpm)
config=$PWD/hack/nfpm.yaml
PACKAGE_VERSION=$(hack/package-version.sh "$version")
export PACKAGE_VERSION PACKAGE_ARCH=$arch MAINTAINER=${MAINTAINER:-The etcdpivot maintainers}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir "$stage/doc"
cp -r README.md docs manifests "$stage/doc"
cp LICENSE "$stage"
cp "$binary" "$stage/etcdpivot"
cd "$stage"
cp -r "$man" man
gzip -9n man/*.1
for shell in bash fish zsh; do
	"$packer" completion $shell >completion.$shell
done

# nfpm copies modes and times from the files, so the umask and the clock must leave no trace in them.
export SOURCE_DATE_EPOCH=946684800
chmod -R a=rX,u+w .
TZ=UTC find . -exec touch -t 200001010000 {} +
for format in deb rpm; do
	"$nfpm" package --config "$config" --packager $format --target "$out.$format" >/dev/null
done

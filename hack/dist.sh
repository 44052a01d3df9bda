#!/usr/bin/env bash
# Builds the release into $DIST. The same source, version, Go and nfpm give the same bytes, wherever the checkout is.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --match 'v*' --dirty 2>/dev/null || sed -n 's/^var Version = "\(.*\)"/\1/p' pkg/internal/version/version.go)}
version=${version#v}
if [[ ! $version =~ ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$ ]]; then
	echo "dist.sh: \"$version\" cannot be an image tag; set VERSION to one such as 1.2.0" >&2
	exit 2
fi
dist=${DIST:-dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist" "$work/out" "$work/man"

# build OS ARCH FILE [PACKAGE]
build() {
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 GOFLAGS='' go build -trimpath -buildvcs=false -o "$3" \
		-ldflags "-s -w -buildid= -X github.com/etcdpivot/etcdpivot/pkg/internal/version.Version=$version" "${4:-./cmd/etcdpivot}"
}

build "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)" "$work/packer"
build "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)" "$work/manpages" ./hack/manpages
"$work/manpages" "$work/man"
CGO_ENABLED=0 GOFLAGS='' go build -C hack/sbom -trimpath -buildvcs=false -o "$work/sbom" .
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	name=etcdpivot-$version-${platform/\//-}
	mkdir "$work/$name"
	build "${platform%/*}" "${platform#*/}" "$work/$name/etcdpivot"
	cp -r LICENSE README.md docs manifests "$work/$name"
	tar -C "$work" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=a=rX,u+w -c "$name" | gzip -n >"$work/out/$name.tar.gz"
	"$work/sbom" "$work/$name/etcdpivot" "$version" >"$work/out/$name.cdx.json"
	if [[ $platform == linux/* ]]; then
		"$work/packer" image save --binary "$work/$name/etcdpivot" --out "$work/out/$name.oci.tar" >/dev/null
		hack/package.sh "$work/$name/etcdpivot" "${platform#*/}" "$version" "$work/packer" "$work/man" "$work/out/$name"
	fi
done
(cd "$work/out" && sha256sum -- * >"$work/SHA256SUMS")
mv "$work"/out/* "$work/SHA256SUMS" "$dist"
cat "$dist/SHA256SUMS"

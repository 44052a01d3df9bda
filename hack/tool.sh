#!/usr/bin/env bash
# Prints the path of a program that the checks or a release need: the one on PATH, else one that it fetches into the cache.
set -euo pipefail
source "$(dirname "$0")/programs.sh"

# from_debian PREFIX PACKAGE PROGRAM unpacks one program without installing its package, which would start a server.
from_debian() (
	work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work" &&
		apt-get download -qq "$2" >&2 && dpkg-deb --extract ./*.deb . && mkdir -p "$1/bin" && mv "usr/bin/$3" "$1/bin"
)

# from_go PREFIX PACKAGE@VERSION builds a program from its makers' module, which stays out of go.mod.
from_go() {
	echo "Building $2" >&2
	CGO_ENABLED=0 GOOS='' GOARCH='' GOFLAGS='' GOBIN=$1/bin go install -trimpath "$2" >&2
}

fetch() {
	case $program in
	golangci-lint) from_conda "$prefix" golangci-lint=2.12.2 ;;
	nfpm) from_go "$prefix" github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0 ;;
	weed) from_conda "$prefix" seaweedfs ;;
	prometheus) from_conda "$prefix" prometheus ;;
	# conda-forge's Prometheus has no promtool. Debian has it in one package or the other.
	promtool) from_debian "$prefix" promtool promtool 2>/dev/null || from_debian "$prefix" prometheus promtool ;;
	*) die "name golangci-lint, nfpm, prometheus, promtool or weed" ;;
	esac
}

program=${1:-}
command -v "$program" && exit
prefix=$cache/$program
mkdir -p "$cache"
holds "$prefix/bin" "$program" || { fetch && holds "$prefix/bin" "$program"; } ||
	die "$program is not on PATH, and could not be fetched; install it, or for golangci-lint and weed micromamba"
echo "$prefix/bin/$program"

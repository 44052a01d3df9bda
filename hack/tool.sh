#!/usr/bin/env bash
# Prints the path of a program that the checks need: the one on PATH, else conda-forge's, kept in the cache.
set -euo pipefail
source "$(dirname "$0")/programs.sh"

case ${1:-} in
golangci-lint) package=golangci-lint=2.12.2 ;;
promtool) package=prometheus ;;
weed) package=seaweedfs ;;
*) die "name golangci-lint, promtool or weed" ;;
esac

command -v "$1" && exit
prefix=$cache/${package/=/-}
mkdir -p "$cache"
holds "$prefix/bin" "$1" || from_conda "$prefix" "$package" || die "$1 is not on PATH; install it, or micromamba so that it can be fetched"
echo "$prefix/bin/$1"

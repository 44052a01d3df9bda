#!/usr/bin/env bash
# Prints a directory that holds the Kubernetes programs, and fetches them into the cache if none does.
# The arguments name the programs; the default is what the sandbox and its tests need.
set -euo pipefail
source "$(dirname "$0")/programs.sh"

version=1.34.3
releases=${KUBE_RELEASE_URL:-https://dl.k8s.io/release}
(($#)) || set -- kube-apiserver kube-controller-manager kubectl
conda=$cache/kubernetes-$version-conda
official=$cache/kubernetes-$version

if [[ -n ${KUBE_BIN_DIR:-} ]]; then
	holds "$KUBE_BIN_DIR" "$@" || die "KUBE_BIN_DIR ($KUBE_BIN_DIR) lacks one of: $*; add it, or unset the variable"
	echo "$KUBE_BIN_DIR"
	exit
fi

for dir in "$(dirname "$(command -v "$1" || echo /nonexistent/)")" "$conda/bin" "$official"; do
	if holds "$dir" "$@"; then
		echo "$dir"
		exit
	fi
done

mkdir -p "$cache"
if from_conda "$conda" "kubernetes-server=$version" "kubernetes-client=$version" && holds "$conda/bin" "$@"; then
	echo "$conda/bin"
	exit
fi

mkdir -p "$official"
for program in "$@"; do
	holds "$official" "$program" && continue
	url=$releases/v$version/bin/linux/$(go env GOARCH)/$program
	part=$official/.$program.part
	echo "Downloading $url" >&2
	want=$(curl -fsSL "$url.sha256") && curl -fsSL -o "$part" "$url" ||
		die "cannot download $url; put the Kubernetes $version programs on PATH, or name their directory in KUBE_BIN_DIR"
	got=$(sha256sum <"$part")
	if [[ ${got%% *} != "${want%% *}" ]]; then
		rm "$part"
		die "$url does not match its checksum, and was discarded; try again, or set KUBE_BIN_DIR"
	fi
	chmod +x "$part"
	mv "$part" "$official/$program"
done
echo "$official"

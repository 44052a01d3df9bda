#!/usr/bin/env bash
# Runs "go test" on the suites in these folders, with any further flags. A suite that runs no test fails, and so does
# one that lacks a tool.
set -euo pipefail
cd "$(dirname "$0")/.."

programs=(kube-apiserver kube-controller-manager kubectl)
[[ $* != *test/kubelet/* ]] || programs=(kubelet kubeadm kube-scheduler "${programs[@]}")
KUBE_BIN_DIR=$(hack/kube.sh "${programs[@]}")
export KUBE_BIN_DIR ETCDPIVOT_REQUIRE_SANDBOX=1

# test/internal/slots bounds the clusters that run at once. -p and -parallel only keep enough tests waiting for a slot.
# "make lint" vets everything, so a test need not vet its dependencies again.
go test -vet=off -count=1 -tags heavy -timeout 1h -p 4 -parallel 32 "$@" 2>&1 | {
	empty=0
	while IFS= read -r line; do
		printf '%s\n' "$line"
		[[ $line != *'[no test'*']' ]] || empty=1
	done
	if ((empty)); then
		echo "${0##*/}: a suite above ran no test; correct its folder, or the pattern of -run" >&2
		exit 1
	fi
}

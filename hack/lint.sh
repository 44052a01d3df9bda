#!/usr/bin/env bash
# Runs golangci-lint on the modules in these directories.
#
# Its cache saves minutes, but holds findings with their absolute paths, so it would report another checkout's files.
# Therefore every checkout is linted as a copy in one place.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/programs.sh

lint=$(hack/tool.sh golangci-lint)
copy=$cache/lint/source
export GOLANGCI_LINT_CACHE=$cache/lint/cache

mkdir -p "$cache/lint"
exec 9>"$cache/lint/lock"
# macOS has no flock.
! command -v flock >/dev/null || flock 9
rm -rf "$copy"
mkdir "$copy"
tar -cf - --exclude=./.git --exclude=./bin --exclude=./dist . | tar -xf - -C "$copy"
for module in "$@"; do
	(cd "$copy/$module" && "$lint" run)
done

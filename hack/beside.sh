#!/usr/bin/env bash
# Usage: beside.sh BACKGROUND FOREGROUND
# Runs two shell commands at once, and fails if either does. The first gets only the CPU time that the second leaves
# idle, so it must have no deadlines. Its output comes last.
set -euo pipefail

log=$(mktemp)
# Where Linux shares the CPU among sessions, nice ranks a process only in its own, and each sandbox process has one.
setsid nice -n 19 bash -c "echo 19 2>/dev/null >/proc/self/autogroup; $1" </dev/null >"$log" 2>&1 &
background=$!
trap 'kill -- "-$background" 2>/dev/null || true; rm -f "$log"' EXIT

bash -c "$2"
status=0
wait "$background" || status=$?
cat "$log"
exit "$status"

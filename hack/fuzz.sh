#!/usr/bin/env bash
# Runs every fuzz target in turn, for $FUZZTIME each. Go fuzzes only one at a time.
# By default it would spend up to a minute shrinking each new input, and try no others meanwhile.
set -euo pipefail
cd "$(dirname "$0")/.."

grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' pkg | while IFS=': ' read -r file _ target; do
	echo "== $target"
	go test "./$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzzminimizetime 100x -fuzztime "${FUZZTIME:-30s}"
done

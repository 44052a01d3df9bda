# shellcheck shell=bash
# Shared by the scripts that fetch programs. They print a directory, and say all else on stderr.

cache=${ETCDPIVOT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/etcdpivot}

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# holds DIR PROGRAM... succeeds if each program is in DIR.
holds() {
	local dir=$1 program
	for program in "${@:2}"; do
		[[ -x $dir/$program ]] || return 1
	done
}

# from_conda PREFIX PACKAGE... installs from conda-forge alone, with the first installer that works.
from_conda() {
	local installer
	for installer in micromamba mamba conda; do
		command -v "$installer" >/dev/null || continue
		echo "Installing ${*:2} with $installer" >&2
		rm -rf "$1"
		"$installer" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2 && return
	done
	rm -rf "$1"
	return 1
}

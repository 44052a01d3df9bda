#!/usr/bin/env bash
# Prints a release's version in a form that dpkg and rpm both accept, and sort where it belongs.
set -euo pipefail

version=${1:?name a version, such as 1.2.0-rc.1}
# What git describe adds to a tag is later than the tag, and "+" sorts after it.
later=
if [[ $version =~ (-[0-9]+-g[0-9a-f]+(-dirty)?|-dirty)$ ]]; then
	later=+${BASH_REMATCH[0]#-}
	version=${version%"${BASH_REMATCH[0]}"}
fi
# A package's version starts with a digit. A mere name, such as "nightly", sorts before every release.
[[ $version == [0-9]* ]] || version=0-$version
# A pre-release is earlier than its release, and "~" sorts before it.
version=${version/-/'~'}$later
echo "${version//[-_]/.}"

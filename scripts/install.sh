#!/usr/bin/env bash
# Sourced by the scripts that need other programs.

PATH="$PATH:/usr/sbin"

# Each argument is PROGRAM:PACKAGE, or FILE:PACKAGE, with Debian's name for the package.
install_missing() {
    local wanted packages=() as_root=()
    for wanted in "$@"; do
        command -v "${wanted%:*}" >/dev/null || [[ ${wanted} == /* && -e ${wanted%:*} ]] || packages+=("${wanted#*:}")
    done
    ((${#packages[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install these first (Debian's names): ${packages[*]}" >&2
        return 1
    fi
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${packages[@]}"
}

# Sourced by the scripts that install Debian's packages.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get --quiet --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "$@"
}

# Scripts that are given the same file name in APT_UPDATED fetch the lists once between them.
apt_update() {
    [ ! -e "${APT_UPDATED:-}" ] || return 0
    apt_get update
    [ -z "${APT_UPDATED:-}" ] || touch "$APT_UPDATED"
}

# shellcheck shell=bash
# Installs Debian or Ubuntu packages for the scripts that source this file.

has() {
  PATH=$PATH:/usr/sbin command -v "$1" >/dev/null
}

# Installs the packages that are named, if any are. Where it cannot, it names them, so that they can be installed by hand.
install_packages() {
  [ $# -gt 0 ] || return 0
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  if ! has apt-get || ! has "${sudo[0]:-apt-get}"; then
    echo "These packages are missing, and installing them takes apt-get as root: $*" >&2
    return 0
  fi
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$@"
}

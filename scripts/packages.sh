# shellcheck shell=bash
# Installs packages of Debian, Ubuntu or conda-forge for the scripts that source this file.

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

# Installs a package of conda-forge into a directory of its own. Where it cannot, it names the package.
install_from_conda_forge() {
  local directory=$PWD/$1 package=$2
  if ! has micromamba; then
    echo "This package of conda-forge is missing, and installing it takes micromamba: $package" >&2
    return 0
  fi
  micromamba create --quiet --yes --prefix "$directory" --override-channels --channel conda-forge "$package"
}

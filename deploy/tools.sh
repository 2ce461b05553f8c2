# shellcheck shell=bash
# Sourced by the scripts that install their own tools. Each set has a folder under $CACHE, and goes on the PATH.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/auditsink
# shellcheck disable=SC2034
HELM_PACKAGE=kubernetes-helm=4.2.0

# install_once NAME INSTALLER PACKAGE...: call INSTALLER FOLDER PACKAGE..., unless that has already succeeded.
install_once() {
  local folder=$CACHE/$1 installer=$2
  shift 2
  [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]] || return 0
  echo "installing $* in $folder" >&2
  rm -rf "$folder"
  "$installer" "$folder" "$@" >&2
  echo "$*" >"$folder/installed"
}

from_conda() {
  MAMBA_ROOT_PREFIX=$CACHE/mamba micromamba create -q -y --override-channels -c conda-forge -p "$@"
}

# The packages are unpacked, not installed, so that no service is registered on the machine.
from_debian() (
  mkdir -p "$1" && cd "$1" && shift || exit
  apt-get -qq download "$@" 2>/dev/null ||
    { apt-get -qq -o DPkg::Lock::Timeout=300 update && apt-get -qq download "$@"; } || exit
  for package in *.deb; do
    dpkg-deb -x "$package" . && rm "$package" || exit
  done
)

from_pip() {
  python3 -m venv "$1" && "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

use_conda() { install_once "$1" from_conda "${@:2}"; PATH=$CACHE/$1/bin:$PATH; }
use_debian() { install_once "$1" from_debian "${@:2}"; PATH=$CACHE/$1/usr/bin:$PATH; }
use_pip() { install_once "$1" from_pip "${@:2}"; PATH=$CACHE/$1/bin:$PATH; }

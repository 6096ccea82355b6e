# shellcheck shell=bash
# Makes the conda-forge environments that the builds use. They live outside the
# checkout, so every clone shares them. Nothing here changes the caller's PATH.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
cache=${DSLAUNCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dslaunch}

readonly micromamba_version=2.3.3-0
micromamba_releases=${DSLAUNCH_MICROMAMBA_RELEASES:-https://github.com/mamba-org/micromamba-releases/releases/download}

say() { printf 'dslaunch setup: %s\n' "$*" >&2; }

# 125 is the launcher's own status for "the failure is ours, not the job's".
die() {
  say "$*"
  exit 125
}

download() {
  local url=$1 file=$2
  if command -v curl >/dev/null; then
    curl --fail --location --retry 3 --progress-bar --output "$file" "$url"
  elif command -v wget >/dev/null; then
    wget --quiet --show-progress --output-document "$file" "$url"
  else
    die "cannot download $url: install curl, wget or micromamba"
  fi || die "cannot download $url: check the network, or install micromamba, mamba or conda"
}

fetch_micromamba() {
  local target=$1 url=$micromamba_releases/$micromamba_version/micromamba-linux-64
  local partial=$target.$$.part published actual
  say "found no micromamba, mamba or conda; fetching micromamba $micromamba_version"
  mkdir -p "$(dirname "$target")"
  download "$url.sha256" "$partial"
  read -r published _ <"$partial" || true
  download "$url" "$partial"
  read -r actual _ <<<"$(sha256sum <"$partial")"
  if [[ $actual != "$published" ]]; then
    rm -f "$partial"
    die "$url has SHA-256 $actual, but its makers publish $published; try again, or install micromamba"
  fi
  chmod +x "$partial"
  mv "$partial" "$target"
}

# Sets $installer. The variables cover installs that are only a shell function.
find_installer() {
  for installer in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    if type -P "$installer" >/dev/null; then return; fi
  done
  installer=$cache/bin/micromamba
  [[ -x $installer ]] || fetch_micromamba "$installer"
}

has_layers() {
  local prefix=$1 layer
  shift
  for layer; do
    [[ -f $prefix/layers/$layer.txt ]] || return 1
    [[ $(<"$prefix/layers/$layer.txt") == "$(<"$root/environments/$layer.txt")" ]] || return 1
  done
}

# Prints the packages that environments/LAYER.txt lists.
packages_of() { grep -v -e '^#' -e '^$' "$root/environments/$1.txt"; }

# ensure_environment PREFIX LAYER...: installs environments/LAYER.txt into PREFIX.
ensure_environment() {
  local prefix=$1
  shift
  if has_layers "$prefix" "$@"; then return; fi
  [[ $(uname -sm) == "Linux x86_64" ]] || die "the pinned toolchain needs Linux on x86-64, not $(uname -sm)"
  mkdir -p "$(dirname "$prefix")" || die "cannot write to $cache: set DSLAUNCH_CACHE to another folder"
  (
    flock 9
    has_layers "$prefix" "$@" || install_layers "$prefix" "$@"
  ) 9>"$prefix.lock" </dev/null >&2
}

# run_installer create|install PREFIX PACKAGE...
run_installer() {
  find_installer
  # One at a time, as all share the installer's package cache. The override lets the CUDA packages
  # resolve on a machine without a driver.
  CONDA_OVERRIDE_CUDA=13.0 flock --close "$cache/envs/installer.lock" \
    "$installer" "$1" --yes --prefix "$2" --override-channels --channel conda-forge "${@:3}" ||
    die "$installer could not $1 $2; its own message is above"
}

install_layers() {
  local prefix=$1 verb=create layer specs=()
  shift
  for layer; do
    mapfile -t -O "${#specs[@]}" specs < <(packages_of "$layer")
  done
  if [[ -d $prefix/layers ]]; then
    verb=install
  else
    rm -rf "$prefix" # what an interrupted first install left
  fi
  say "installing $* into $prefix"
  run_installer "$verb" "$prefix" "${specs[@]}"
  mkdir -p "$prefix/layers"
  for layer; do cp "$root/environments/$layer.txt" "$prefix/layers/"; done
}

# ensure_pip_layer PREFIX LAYER [PIP_FLAGS...]: installs what conda-forge lacks, with PREFIX's pip.
ensure_pip_layer() {
  local prefix=$1 layer=$2
  shift 2
  if has_layers "$prefix" "$layer"; then return; fi
  (
    flock 9
    if has_layers "$prefix" "$layer"; then exit; fi
    say "installing $layer into $prefix"
    env -u PYTHONPATH -u PYTHONHOME PATH="$prefix/bin:$PATH" PYTHONNOUSERSITE=1 \
      python -m pip install --no-cache-dir "$@" --requirement "$root/environments/$layer.txt" ||
      die "pip could not install $layer; its own message is above"
    cp "$root/environments/$layer.txt" "$prefix/layers/"
  ) 9>"$prefix.lock" </dev/null >&2
}

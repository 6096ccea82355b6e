# shellcheck shell=bash
# Configures and builds the project in one of the environments of environment.sh.

# shellcheck source=scripts/lib/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
# shellcheck source=scripts/lib/pytorch.sh
source "$root/scripts/lib/pytorch.sh"

has_nvidia_gpu() {
  [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]
}

# Prints cpu or cuda. A build folder keeps its variant, which spares later runs the slow probe.
default_variant() {
  local configured=${DSLAUNCH_BUILD_DIR:-$root/build}/configured
  if [[ -n ${DSLAUNCH_VARIANT:-} ]]; then
    echo "$DSLAUNCH_VARIANT"
  elif grep -qs '/envs/gpu ' "$configured" || { [[ -e /dev/nvidiactl || -e /dev/dxg ]] && has_nvidia_gpu; }; then
    echo cuda
  else
    echo cpu
  fi
}

# Runs a build tool, deaf to the user's own toolchain settings, and to the locale, which is a part
# of ccache's keys.
in_toolchain() {
  env -u CFLAGS -u CXXFLAGS -u CPPFLAGS -u LDFLAGS -u CPATH -u C_INCLUDE_PATH -u CPLUS_INCLUDE_PATH \
    -u LIBRARY_PATH -u LD_LIBRARY_PATH -u CMAKE_PREFIX_PATH -u CONDA_PREFIX \
    -u CUDA_HOME -u CUDA_PATH -u PYTHONPATH -u PYTHONHOME -u LC_ALL -u LC_CTYPE -u LC_MESSAGES \
    LANG=C.UTF-8 PATH="$prefix/bin:/usr/bin:/bin" DSLAUNCH_PREFIX="$prefix" \
    CCACHE_DIR="$cache/ccache" CCACHE_BASEDIR="$root" CCACHE_NOHASHDIR=1 \
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime \
    "$@"
}

# Sets $test_python, which has the pinned PyTorch for CPUs and the other tools that the tests compare
# against, whatever the workers were built with.
ensure_oracles() {
  ensure_environment "$cache/envs/cpu" launcher workers torch-cpu tests oracles
  ensure_pip_layer "$cache/envs/cpu" oracles-pip --no-deps
  # shellcheck disable=SC2034
  test_python=$cache/envs/cpu/bin/python
}

# build PRESET TESTS [TARGET...], where TESTS is ON or OFF. Sets $prefix and $build_dir.
build() {
  local preset=$1 tests=$2 variant=$1
  shift 2
  build_dir=${DSLAUNCH_BUILD_DIR:-$root/build}
  case $preset in
    cpu | cuda) ;;
    launcher) variant=$(default_variant) ;;
    sanitizers | threads) variant=$(default_variant) tests=ON build_dir+=/$preset ;;
    fuzz) variant=cpu tests=ON build_dir+=/$preset ;;
    *) die "unknown preset $preset: use cpu, cuda, launcher, sanitizers or threads" ;;
  esac
  prefix=$cache/envs/cpu
  [[ $variant == cpu ]] || prefix=$cache/envs/gpu

  mkdir -p "$build_dir"
  (
    flock 9
    update "$preset" "$variant" "$tests" "$@" 9>&-
  ) 9>"$build_dir/lock" </dev/null >&2
}

update() {
  local preset=$1 variant=$2 tests=$3 layers=(launcher) configured='' settings=()
  shift 3
  # A folder never loses a part it has, so that scripts/run and scripts/test can take turns in it.
  [[ ! -f $build_dir/configured ]] || configured=$(<"$build_dir/configured")
  [[ $preset != launcher || $configured != "$prefix $variant "* ]] || preset=$variant
  [[ $configured != "$prefix "*" ON" ]] || tests=ON

  [[ $preset != cpu ]] || layers+=(workers torch-cpu)
  [[ $preset != cuda ]] || layers+=(workers cuda)
  [[ $tests == OFF ]] || layers+=(tests)
  ensure_environment "$prefix" "${layers[@]}"
  ensure_environment "$cache/envs/static-protobuf" static-protobuf
  [[ $tests == OFF || $preset != cpu ]] || ensure_oracles

  if [[ $preset == cuda ]]; then
    choose_pytorch
    ensure_cuda_headers
    settings=("-DTorch_DIR=$pytorch_folder/share/cmake/Torch" "-DDSLAUNCH_CUDA_WHEELS=$cuda_wheels")
    local chosen=$pytorch_python$'\n'$pytorch_version
    if [[ ! -f $build_dir/pytorch || $(<"$build_dir/pytorch") != "$chosen" ]]; then
      say "building against PyTorch $pytorch_version in $pytorch_folder"
      rm -f "$build_dir/configured"
      echo "$chosen" >"$build_dir/pytorch"
      configured=
    fi
  fi

  [[ $configured == "$prefix $preset $tests" ]] || configure "$preset" "$tests" "$configured" "${settings[@]}"
  [[ $(in_toolchain ninja -C "$build_dir" -n "$@" 2>&1) != *"no work to do"* ]] || return 0
  say "building ${*:-everything} ($preset)"
  in_toolchain ninja -C "$build_dir" -j "$(nproc)" "$@" || die "the build failed"
}

configure() {
  local preset=$1 tests=$2 previous=$3 fresh=()
  shift 3
  [[ $previous == "$prefix "* ]] || fresh=(--fresh)
  say "configuring the $preset build"
  if ! in_toolchain cmake "${fresh[@]}" -S "$root" -B "$build_dir" --preset "$preset" \
    -DDSLAUNCH_TESTS="$tests" "$@" >"$build_dir/configure.log" 2>&1; then
    cat "$build_dir/configure.log"
    die "CMake failed"
  fi
  echo "$prefix $preset $tests" >"$build_dir/configured"
}

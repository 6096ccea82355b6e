#!/usr/bin/env bash
# Usage: scripts/lib/stage_wheel.sh FOLDER
# Builds the launcher, and fills FOLDER with what the wheel holds besides the Python module:
# scripts/ (for PREFIX/bin), data/ (for PREFIX) and licences/. scripts/lib/wheel_hook.py runs it.
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(readlink -f "$0")")/build.sh"
# shellcheck source=scripts/lib/licences.sh
source "$root/scripts/lib/licences.sh"
# shellcheck source=scripts/lib/portable.sh
source "$root/scripts/lib/portable.sh"

export LC_ALL=C
umask 022
stage=${1:?give a folder}
tree=$stage/tree libraries=$stage/tree/lib/dslaunch slim=$cache/envs/wheel

build launcher OFF dslaunch reference
ensure_environment "$slim" wheel
in_toolchain env -u DESTDIR cmake --install "$build_dir" --prefix "$tree" --component launcher \
  >/dev/null || die "cmake --install failed"

# See environments/wheel.txt.
rm "$libraries"/libicu*.so* "$libraries/libxml2.so.16"
copy_licences "$stage/licences" "$libraries" "${compiled_into_launcher[@]}"
install -D "$slim/lib/libxml2.so.16" "$stage/xml/libxml2.so.16"
prefix=$slim copy_licences "$stage/licences" "$stage/xml"
prefix=$slim forget_toolchain "$stage/xml"
mv "$stage/xml/libxml2.so.16" "$libraries/"

# `pip install --target` drops PREFIX/lib, so the libraries go to libexec. A copy that is sent to
# another node has them in lib. uv may link the program to its unpacked wheel, which has them in
# data. Abseil's libraries say `$ORIGIN/.`, which to the loader is a
# new folder to explore at each level of their dependencies.
cat >"$stage/rpath.cmake" <<'END'
file(RPATH_SET FILE "${TREE}/bin/dslaunch"
  NEW_RPATH "$ORIGIN/../libexec/dslaunch:$ORIGIN/../lib/dslaunch:$ORIGIN/../data/libexec/dslaunch")
file(GLOB libraries "${TREE}/lib/dslaunch/libabsl_*")
foreach(library IN LISTS libraries)
  file(RPATH_SET FILE "${library}" NEW_RPATH "$ORIGIN")
endforeach()
END
in_toolchain cmake "-DTREE=$tree" -P "$stage/rpath.cmake" >/dev/null
in_toolchain x86_64-conda-linux-gnu-strip --strip-unneeded "$libraries"/*
forget_toolchain "$tree"
check_glibc "$tree"

mkdir -p "$stage/data/libexec" "$stage/data/share"
mv "$tree/bin" "$stage/scripts"
mv "$libraries" "$stage/data/libexec/"
mv "$tree"/share/{man,bash-completion,zsh} "$stage/data/share/"

# shellcheck shell=bash disable=SC2154
# Makes a tree that was built in the environment at $prefix fit for other machines.

readonly oldest_glibc=2.28

# Libraries such as OpenSSL look for settings and plug-ins under the folder that they were installed
# in. Elsewhere that path is missing, or worse, somebody else's. Nobody can make one under /proc.
forget_toolchain() {
  local tree=$1 nowhere=/proc/none pattern file
  while ((${#nowhere} < ${#prefix})); do nowhere+=/; done # Offsets in the file must not move.
  # shellcheck disable=SC2001
  pattern=$(sed 's/[]|.*^$[\]/\\&/g' <<<"$prefix")
  while IFS= read -r -d '' file; do
    sed --in-place "s|$pattern|$nowhere|g" "$file"
  done < <(grep --recursive --files-with-matches --null --fixed-strings -- "$prefix" "$tree")
}

check_glibc() {
  local tree=$1 newest
  newest=$(find "$tree/bin" "$tree/lib" -type f \( -perm -u+x -o -name '*.so*' \) -print0 |
    xargs -0 "$prefix/bin/x86_64-conda-linux-gnu-objdump" --private-headers |
    sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort --version-sort | tail -n 1)
  printf '%s\n' "${newest:-unknown}" "$oldest_glibc" | sort --version-sort --check=quiet ||
    die "the package would need glibc ${newest:-of an unknown version}, and $oldest_glibc is promised"
}

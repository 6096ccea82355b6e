# shellcheck shell=bash disable=SC2154
# Collects the licence texts of bundled libraries, from the packages of the environment at $prefix.

# The launcher has their code, and links no library of theirs.
# shellcheck disable=SC2034
readonly compiled_into_launcher=(libboost libprotobuf nlohmann_json tomlplusplus)

# record_field RECORD NAME: a text at the top level of a file in conda-meta/.
record_field() {
  sed -n "s/^ \{1,4\}\"$2\": \"\(.*\)\",\{0,1\}\$/\1/p" "$1" | tail -n 1
}

# Prints the folder of a package's licence texts, which conda leaves in its package cache.
licence_folder() {
  local folder
  folder=$(record_field "$1" extracted_package_dir)
  [[ -d $folder ]] ||
    die "the package cache has lost $folder, and with it a licence; remove $prefix to install it again"
  echo "$folder/info/licenses"
}

# Prints the records of the packages that own the files in a folder, and of those named after it.
records_of() {
  local files=("$1"/*) name
  grep --files-with-matches --fixed-strings --file <(printf '"lib/%s"\n' "${files[@]##*/}") \
    "$prefix"/conda-meta/*.json
  for name in "${@:2}"; do printf '%s\n' "$prefix/conda-meta/$name"-[0-9]*.json; done
}

# copy_licences TARGET LIBRARIES [PACKAGE...]: a folder for each package, and an index. Name the
# packages for which no library speaks: fonts, and what is compiled into our programs.
copy_licences() {
  local target=$1 record name licence texts
  mkdir -p "$target"
  [[ -f $target/INDEX ]] ||
    printf 'These come from conda-forge, whose recipes say where each has its source.\n\n' >"$target/INDEX"
  while IFS= read -r record; do
    name=$(basename "$record" .json)
    licence=$(record_field "$record" license)
    if [[ $licence == *GCC-exception* ]]; then
      # GCC's packages carry only the exception. The linker's has the licence itself.
      texts=$(licence_folder "$prefix"/conda-meta/ld_impl_linux-64-*.json)
      mkdir "$target/$name"
      cp "$texts/COPYING3" "$prefix/share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION" "$target/$name/"
    else
      # FreeType's library leaves its texts to the package of its headers.
      [[ $name != libfreetype6-* ]] || record=$(echo "$prefix"/conda-meta/freetype-[0-9]*.json)
      texts=$(licence_folder "$record")
      cp --recursive --dereference "$texts" "$target/$name" || die "$name has no licence text"
    fi
    echo "$name: $licence" >>"$target/INDEX"
  done < <(records_of "${@:2}" | sort --unique)
}

# shellcheck shell=bash
# Completion for dslaunch. It needs bash 4.2, and not the bash-completion package.

# Sets `words` to the words up to the cursor. Bash splits them at = and :, and dslaunch does not.
_dslaunch_words() {
  local line=${COMP_LINE:0:COMP_POINT} word
  words=()
  for word in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    if ((${#words[@]} == 0)) || [[ $line == [[:space:]]* ]]; then words+=(""); fi
    line=${line#"${line%%[![:space:]]*}"}
    words[${#words[@]} - 1]+=${line:0:${#word}}
    line=${line:${#word}}
  done
}

# Sets `value` and `choices` for the flag that the name $1 stands for. Fails if there is none.
_dslaunch_find_flag() {
  local name=${1//_/-} row found='' takers names traits
  for row in "${flags[@]}"; do
    [[ $row == *",$name"* ]] || continue
    IFS=';' read -r takers _ names traits _ <<<"$row"
    [[ $takers == *",$subcommand,"* ]] || continue
    if [[ $names == *",$name,"* || (-z $found && $name == --* && $traits == *p*) ]]; then found=$row; fi
  done
  IFS=';' read -r _ _ _ _ value choices _ <<<"$found"
  [[ -n $found ]]
}

# Whether the next word is the value of the flag $1, which may be letters such as -qH.
_dslaunch_wants_value() {
  local letters=${1#-}
  if [[ $1 == --* ]]; then
    [[ $1 != *=* ]] && _dslaunch_find_flag "$1" && [[ -n $value ]]
    return
  fi
  while [[ -n $letters ]] && _dslaunch_find_flag "-${letters:0:1}"; do
    letters=${letters:1}
    if [[ -n $value ]]; then
      [[ -z $letters ]]
      return
    fi
  done
  return 1
}

# Adds the lines of standard input that start with the text being completed.
_dslaunch_offer() {
  local line
  while IFS= read -r line; do
    [[ $line != "$text"* ]] || COMPREPLY+=("$line")
  done
}

_dslaunch_offer_values() {
  case $value in
    FILE | PATH) compopt -o default ;;
    DIR) compopt -o dirnames ;;
    HOST*) _dslaunch_offer < <(compgen -A hostname) ;;
    *) [[ -z $choices ]] || _dslaunch_offer <<<"${choices// /$'\n'}" ;;
  esac
}

_dslaunch_offer_flags() {
  local row takers spelling traits
  for row in "${flags[@]}"; do
    IFS=';' read -r takers spelling _ traits _ <<<"$row"
    [[ $takers == *",$subcommand,"* && $traits == *o* ]] || continue
    [[ ${spelling//_/-} != "${text//_/-}"* ]] || COMPREPLY+=("$text${spelling:${#text}}")
  done
}

_dslaunch_offer_programs() {
  local own
  # Readline knows best how paths are quoted and expanded.
  if [[ $text == *[/\\~$]* ]]; then
    compopt -o default
    return
  fi
  compopt -o filenames
  ((${#words[@]} > 2)) || _dslaunch_offer < <(printf '%s\n' "${subcommands[@]%%;*}")
  _dslaunch_offer < <(compgen -f -- "$text")
  [[ -n $text ]] || return 0
  _dslaunch_offer < <(compgen -c -- "$text")
  own=$(readlink -f -- "$(type -P -- "$command")")
  [[ -z $own ]] || _dslaunch_offer < <(cd -- "${own%/*}" && compgen -f -- "$text")
}

_dslaunch() {
  local command=${1/#\~/$HOME} text=$2 subcommand=run operands=PROGRAM
  local subcommands=() flags=() words row value choices next=1 flags_ended=''
  # @TABLES@
  COMPREPLY=()
  _dslaunch_words
  local last=$((${#words[@]} - 1))

  for row in "${subcommands[@]}"; do
    [[ $last -gt 1 && ${row%%;*} == "${words[1]}" ]] || continue
    IFS=';' read -r subcommand operands _ <<<"$row"
    next=2
  done
  for (( ; next < last; next++)); do
    if [[ -n $flags_ended || ${words[next]} != -?* ]]; then
      # What follows PROGRAM is the program's own. Flags may follow JOB.
      if [[ $operands == *PROGRAM* ]]; then
        compopt -o default
        return
      fi
      operands=''
    elif [[ ${words[next]} == -- ]]; then
      flags_ended=1
    elif _dslaunch_wants_value "${words[next]}" && ((++next == last)); then
      _dslaunch_offer_values
      return
    fi
  done

  if [[ -z $flags_ended && ${words[last]} == --*=* ]]; then
    if _dslaunch_find_flag "${words[last]%%=*}"; then _dslaunch_offer_values; fi
  elif [[ -z $flags_ended && (${words[last]} == -* || -z $operands) ]]; then
    _dslaunch_offer_flags
  elif [[ $operands == JOB ]]; then
    _dslaunch_offer < <("$command" ps 2>/dev/null | sed -n 's/^\([0-9][^ ]*\) .*/\1/p')
  else
    _dslaunch_offer_programs
  fi
}

complete -F _dslaunch dslaunch

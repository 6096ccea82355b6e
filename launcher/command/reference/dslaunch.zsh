#compdef dslaunch
# Completion for dslaunch. _arguments knows neither that - and _ are the same in a flag's name, nor
# that a prefix may stand for one, so it would take such a flag's value for PROGRAM.

# Sets `flag` to the fields of the flag that the name $1 stands for. Fails if there is none.
_dslaunch_find_flag() {
  local name=${1//_/-} row
  local -a fields
  flag=()
  for row in $flags; do
    fields=("${(@s:;:)row}")
    if [[ $fields[3] == *,$name,* ||
      ($#flag == 0 && $name == --* && $fields[3] == *,$name* && $fields[4] == *p*) ]]; then
      flag=("$fields[@]")
    fi
  done
  (($#flag))
}

# Whether the next word is the value of the flag $1, which may be letters such as -qH.
_dslaunch_wants_value() {
  local letters=${1#-}
  if [[ $1 == --* ]]; then
    [[ $1 != *=* ]] && _dslaunch_find_flag $1 && [[ -n $flag[5] ]]
    return
  fi
  while [[ -n $letters ]] && _dslaunch_find_flag -$letters[1]; do
    letters=$letters[2,-1]
    if [[ -n $flag[5] ]]; then
      [[ -z $letters ]]
      return
    fi
  done
  return 1
}

_dslaunch_offer_values() {
  local -a expl
  case $flag[5] in
    FILE | PATH) _files ;;
    DIR) _directories ;;
    HOST*) _hosts ;;
    *) [[ -n $flag[6] ]] && _wanted values expl $flag[5] compadd -- ${=flag[6]} || _message -r $flag[5] ;;
  esac
}

_dslaunch_offer_flags() {
  local row
  local -a fields offers
  for row in $flags; do
    fields=("${(@s:;:)row}")
    [[ $fields[4] == *o* ]] && offers+=("$fields[2]:${(j:;:)fields[7,-1]}")
  done
  _describe -t options flag offers -M 'm:-=_ m:_=-'
}

_dslaunch_offer_jobs() {
  local -a rows=(${(M)${(f)"$(_call_program jobs $words[1] ps 2>/dev/null)"}:#[0-9]*})
  rows=("${(@)rows/ ##/:}")
  _describe -t jobs job rows
}

_dslaunch_offer_programs() {
  local -a expl offers=("${(@)subcommands/;[^;]#;/:}")
  local own=${${words[1]/#\~/$HOME}:c:A:h} result=1
  ((CURRENT == 2)) && _describe -t commands subcommand offers && result=0
  _files && result=0
  [[ -n $PREFIX ]] || return result
  offers=($own/*(N-*:t))
  _wanted programs expl program compadd -a offers && result=0
  _command_names -e && result=0
  return result
}

_dslaunch() {
  local subcommand=run operands=PROGRAM row flags_ended
  local -a subcommands flags flag
  local -i next=2
  # @TABLES@

  for row in $subcommands; do
    [[ $CURRENT -gt 2 && ${row%%;*} == $words[2] ]] || continue
    subcommand=$words[2] operands=${${row#*;}%%;*} next=3
  done
  flags=(${(M)flags:#[^;]#,$subcommand,*})
  for (( ; next < CURRENT; next++)); do
    if [[ -n $flags_ended || $words[next] != -?* ]]; then
      # What follows PROGRAM is the program's own. Flags may follow JOB.
      if [[ $operands == *PROGRAM* ]]; then
        shift $((next - 1)) words
        ((CURRENT -= next - 1))
        _normal
        return
      fi
      operands=
    elif [[ $words[next] == -- ]]; then
      flags_ended=1
    elif _dslaunch_wants_value $words[next] && ((++next == CURRENT)); then
      _dslaunch_offer_values
      return
    fi
  done

  if [[ -z $flags_ended && $PREFIX == --*=* ]]; then
    _dslaunch_find_flag ${PREFIX%%=*} && compset -P 1 '*=' && _dslaunch_offer_values
  elif [[ -z $flags_ended && ($PREFIX == -* || -z $operands) ]]; then
    _dslaunch_offer_flags
  elif [[ $operands == JOB ]]; then
    _dslaunch_offer_jobs
  else
    _dslaunch_offer_programs
  fi
}

_dslaunch "$@"

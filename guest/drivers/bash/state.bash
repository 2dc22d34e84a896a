# shellcheck shell=bash
# Saves and restores the state of a session's shell. The driver evaluates this file, together with
# handover.bash, when it needs them. docs/saved-state.md describes the format.
#
# The code may have functions that replace builtins, and variables of any name. Hence `builtin`, and
# the prefix on each local variable.
# shellcheck disable=SC2154 # session.bash sets the variables that this file only reads.

# Puts the lines of $1 in __sandhost_lines. A here-string would need room on the disk.
__sandhost_split() {
  builtin local - IFS
  IFS=$'\n'
  builtin set -f
  # shellcheck disable=SC2206
  __sandhost_lines=($1)
}

# Puts the name of every variable in __sandhost_names. Unlike `compgen -v`, it includes those that
# are declared and have no value.
__sandhost_list_variables() {
  builtin local __sandhost_line
  __sandhost_names=()
  __sandhost_split "$(builtin declare -p)"
  for __sandhost_line in "${__sandhost_lines[@]}"; do
    [[ ${__sandhost_line::300} =~ ^declare\ -[-A-Za-z]+\ ([A-Za-z0-9_]+) ]] &&
      __sandhost_names+=("${BASH_REMATCH[1]}")
  done
}

# Prints one entry of the state: its arguments, quoted, on one line.
__sandhost_entry() {
  builtin printf '%s ' "${@@Q}"
  builtin printf '\n'
}

# Prints the entry for the variable $1, unless it is the shell's own or is as the shell found it.
__sandhost_dump_variable() {
  case $1 in
    BASH_ENV | BASH_COMPAT) ;;
    __sandhost* | BASH | BASH_* | BASHOPTS | BASHPID | COMP_WORDBREAKS | DIRSTACK | EPOCH*TIME) return ;;
    EPOCHSECONDS | EUID | FUNCNAME | GROUPS | HISTCMD | LINENO | OLDPWD | PIPESTATUS | PPID) return ;;
    PWD | RANDOM | SECONDS | SHELLOPTS | SHLVL | SRANDOM | UID | _) return ;;
    HOSTNAME | HOSTTYPE | MACHTYPE | OSTYPE | SHELL | TERM) [[ ${!1@a} == *x* ]] || return ;;
  esac
  builtin local __sandhost_old="${__sandhost_first[$1]}" __sandhost_new __sandhost_flags
  [[ -R $1 ]] || __sandhost_flags=${!1@a}
  if [[ -R $1 || $__sandhost_flags == *[aA]* || ! -v $1 ]]; then
    __sandhost_entry declare "$1" "$(builtin declare -p "$1")"
    return
  fi
  __sandhost_new=${!1}
  if [[ ! ${__sandhost_first[$1]+set} ]]; then
    __sandhost_entry scalar "$1" "$__sandhost_flags" "$__sandhost_new"
  elif [[ $__sandhost_new == "$__sandhost_old" ]]; then
    [[ $__sandhost_flags == x ]] || __sandhost_entry scalar "$1" "$__sandhost_flags" '' ''
  elif [[ ${#__sandhost_old} -ge 8 && $__sandhost_new == *"$__sandhost_old"* ]]; then
    # The first value comes from the config, so only the parts around it are saved.
    builtin local -a __sandhost_parts
    while [[ $__sandhost_new == *"$__sandhost_old"* ]]; do
      __sandhost_parts+=("${__sandhost_new%%"$__sandhost_old"*}")
      __sandhost_new=${__sandhost_new#*"$__sandhost_old"}
    done
    __sandhost_entry scalar "$1" "$__sandhost_flags" "${__sandhost_parts[@]}" "$__sandhost_new"
  else
    __sandhost_entry scalar "$1" "$__sandhost_flags" "$__sandhost_new"
  fi
}

# Prints the entry for the function $1, unless it is the driver's. $2 is "declare -f" and its flags.
__sandhost_dump_function() {
  [[ $1 != __sandhost* ]] || return
  builtin set -- "$1" "${2#declare -f}" "$(builtin declare -f -- "$1")"
  [[ $1 == exit && $3 == *__sandhost_unwind* || $1 == trap && $3 == *__sandhost_wrap* ]] ||
    __sandhost_entry function "$@"
}

# Prints the whole state. It runs in a subshell, and its arguments are the shell's own.
__sandhost_dump() {
  builtin local __sandhost_name
  builtin local -A __sandhost_first
  builtin set +aeuvx +o posix
  builtin shopt -u nocasematch expand_aliases extdebug
  builtin trap - ERR RETURN
  for __sandhost_name in "${__sandhost_environment[@]}"; do
    [[ $__sandhost_name =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] &&
      __sandhost_first[${__sandhost_name%%=*}]=${__sandhost_name#*=}
  done
  builtin printf 'sandhost-bash 1\n'
  __sandhost_entry folders "$__sandhost_workspace" "${__sandhost_first[HOME]}"
  __sandhost_entry cd "${OLDPWD-}" "${DIRSTACK[@]}"
  __sandhost_entry umask "$(builtin umask)"
  __sandhost_entry seconds "$SECONDS"
  for __sandhost_name in "${!__sandhost_first[@]}" IFS; do
    builtin declare -p "$__sandhost_name" &>/dev/null || __sandhost_entry unset "$__sandhost_name"
  done
  builtin unset -v __sandhost
  __sandhost_list_variables
  for __sandhost_name in "${__sandhost_names[@]}"; do
    [[ $__sandhost_locals == *" $__sandhost_name "* ]] ||
      __sandhost_dump_variable "$__sandhost_name"
  done
  __sandhost_split "$(builtin declare -F)"
  for __sandhost_name in "${__sandhost_lines[@]}"; do
    __sandhost_dump_function "${__sandhost_name##* }" "${__sandhost_name% *}"
  done
  for __sandhost_name in "${!BASH_ALIASES[@]}"; do
    [[ $__sandhost_name == exec ]] ||
      __sandhost_entry alias "$__sandhost_name" "${BASH_ALIASES[$__sandhost_name]}"
  done
  # shellcheck disable=SC2317 # The output of `trap -p` calls it.
  trap() { [[ $2 == *__sandhost* ]] || __sandhost_entry trap "$3" "$2"; }
  builtin eval "$__sandhost_traps"
  for __sandhost_name in "${!__sandhost_wrapped[@]}"; do
    __sandhost_entry trap "$__sandhost_name" "${__sandhost_wrapped[$__sandhost_name]}"
  done
  __sandhost_entry arguments "$@"
  __sandhost_entry options "$__sandhost_set" "$__sandhost_shopt" "$__sandhost_options"
}

# Answers a `save` message. It runs in a subshell, so it changes nothing in the session.
__sandhost_save() {
  builtin local __sandhost_state __sandhost_at __sandhost_open=
  __sandhost_state=$(__sandhost_dump "$@" 2>/dev/null) || {
    __sandhost_send failed "the shell could not list its state"
    return
  }
  builtin set +u
  # Not every sandbox may list /proc.
  for ((__sandhost_at = 3; __sandhost_at < 251; __sandhost_at++)); do
    [[ -e /proc/$$/fd/$__sandhost_at ]] && __sandhost_open+=", $__sandhost_at"
  done
  LC_ALL=C
  __sandhost_state+=$'\n'
  for ((__sandhost_at = 0; __sandhost_at < ${#__sandhost_state}; __sandhost_at += 262144)); do
    __sandhost_send state "${__sandhost_state:__sandhost_at:262144}"
  done
  [[ ! $__sandhost_open ]] ||
    __sandhost_send warning "Bash's open file descriptors were not saved: ${__sandhost_open#, }"
  __sandhost_send saved 0
}

# Sets __sandhost_moved to $1, a path or a list of paths, with the session's folders as they are now.
__sandhost_rebase() {
  builtin local __sandhost_rest="$1:" __sandhost_part __sandhost_at
  __sandhost_moved=$1
  [[ ${__sandhost_moves[0]} ]] || return 0
  [[ $1 == *"${__sandhost_moves[0]}"* || $1 == *"${__sandhost_moves[2]}"* ]] || return 0
  [[ ${#1} -lt 32768 ]] || return 0
  __sandhost_moved=
  while [[ $__sandhost_rest ]]; do
    __sandhost_part=${__sandhost_rest%%:*}
    __sandhost_rest=${__sandhost_rest#*:}
    for __sandhost_at in 0 2; do
      [[ ${__sandhost_moves[__sandhost_at]} == /?* && $__sandhost_part/ == "${__sandhost_moves[__sandhost_at]}"/* ]] || continue
      __sandhost_part=${__sandhost_moves[__sandhost_at + 1]}${__sandhost_part#"${__sandhost_moves[__sandhost_at]}"}
      break
    done
    __sandhost_moved+=$__sandhost_part${__sandhost_rest:+:}
  done
}

# Applies one entry of the state, and fails if it cannot. What would disturb the driver, or must run
# outside any function, is added to __sandhost_late instead.
__sandhost_apply() {
  builtin local __sandhost_each __sandhost_value=
  case $1 in
    folders) __sandhost_moves=("$2" "$__sandhost_workspace" "$3" "$HOME") ;;
    cd)
      for ((__sandhost_each = $#; __sandhost_each > 2; __sandhost_each--)); do
        __sandhost_rebase "${!__sandhost_each}"
        ((__sandhost_each == 3)) || builtin pushd -n -- "$__sandhost_moved" >/dev/null
      done
      builtin cd -- "$__sandhost_moved" || __sandhost_lost+=", the current folder"
      __sandhost_rebase "$2"
      OLDPWD=$__sandhost_moved
      [[ $2 ]] || builtin unset OLDPWD
      ;;
    umask) builtin umask "$2" ;;
    seconds) SECONDS=$2 ;;
    unset) builtin unset -v "$2" ;;
    # After `builtin`, an array would not parse. Functions come later in the state than variables.
    declare) builtin unset -v "$2" && builtin eval "declare -g ${3#declare }" ;;
    scalar)
      for ((__sandhost_each = 4; __sandhost_each <= $#; __sandhost_each++)); do
        __sandhost_rebase "${!__sandhost_each}"
        ((__sandhost_each == 4)) || __sandhost_value+=${!2}
        __sandhost_value+=$__sandhost_moved
      done
      builtin declare -g +x -- "$2=$__sandhost_value" && builtin declare -g"$3" -- "$2"
      ;;
    function) builtin eval "function $4" && { [[ ! $3 ]] || builtin declare -gf"$3" -- "$2"; } ;;
    alias) __sandhost_late+="builtin alias -- ${2@Q}=${3@Q}; " ;;
    trap)
      __sandhost_wrap_trap "$3" "$2"
      __sandhost_late+="builtin trap -- ${__sandhost_text@Q} ${2@Q}; "
      ;;
    arguments)
      builtin shift
      builtin printf -v __sandhost_value ' %s' "${@@Q}"
      __sandhost_late+="builtin set --$__sandhost_value; "
      ;;
    options)
      __sandhost_late+="builtin set +o ${SHELLOPTS//:/ +o }; builtin shopt -u ${BASHOPTS//:/ }; "
      __sandhost_late+="builtin shopt -so ${2//:/ }; builtin shopt -s ${3//:/ }; "
      __sandhost_options=$4
      ;;
  esac
}

# Applies the state $1, apart from running __sandhost_late.
__sandhost_apply_all() {
  builtin local __sandhost_line __sandhost_lost='' __sandhost_moved
  builtin local -a __sandhost_moves __sandhost_lines __sandhost_words
  __sandhost_split "$1"
  if [[ ${__sandhost_lines[0]} != 'sandhost-bash 1' ]]; then
    __sandhost_send failed "the saved state has an unknown format; upgrade sandhost"
    builtin exit 1
  fi
  # A function may have been defined while this option was on.
  builtin shopt -s extglob
  for __sandhost_line in "${__sandhost_lines[@]:1}"; do
    builtin eval "__sandhost_words=($__sandhost_line)"
    __sandhost_apply "${__sandhost_words[@]}" || __sandhost_lost+=", '${__sandhost_words[1]}'"
  done
  [[ ! $__sandhost_lost ]] || __sandhost_warn "Bash could not restore ${__sandhost_lost:2:4000}"
}

# Answers a `restore` message, apart from running __sandhost_late and sending `restored`.
__sandhost_load() {
  builtin local __sandhost_state=''
  __sandhost_send started ""
  while __sandhost_receive && [[ $__sandhost_code ]]; do __sandhost_state+=$__sandhost_code; done
  __sandhost_apply_all "$__sandhost_state"
}

# shellcheck shell=bash
# Makes whatever would end a script end only the cell.
#
# `exit`, `exec`, `set -e` and signals are caught before the shell acts on them. Each sets a DEBUG
# trap, which returns from every function and sourced file in turn until the cell has ended.
#
# Some errors, such as an unset variable under `set -u`, make the shell exit whatever it is told.
# Its EXIT trap then hands the state to a new shell in the same process.
# shellcheck disable=SC2016,SC2154 # Traps expand later, and session.bash sets its own variables.

# Starts to end the current cell with the status $1. It does nothing in a subshell.
__sandhost_unwind() {
  [[ $__sandhost_in_cell && ! $__sandhost_status && $BASHPID == "$$" ]] || return 0
  __sandhost_status=$1
  __sandhost_options=$-
  builtin set +ex
  builtin shopt -s extdebug
  builtin trap __sandhost_skip DEBUG
}

# This is the DEBUG trap. With extdebug, a status of 2 returns from the current function or file.
__sandhost_skip() {
  [[ ${BASH_SOURCE[-1]} == /dev/fd/254 ]] && return 2
  return 0
}

# Replaces the builtin, so that `exit` ends only the cell. In a subshell it exits as usual.
exit() {
  local status=${1:-$?}
  [[ $BASHPID == "$$" ]] || builtin exit "$status"
  [[ $status =~ ^[-+]?[0-9]+$ ]] || {
    builtin echo "exit: $status: numeric argument required" >&2
    status=2
  }
  __sandhost_unwind "$status"
}

# Stands in for `exec PROGRAM`, and ends the cell with the program's status.
__sandhost_exec() {
  [[ $BASHPID == "$$" ]] || builtin exec "$@"
  (($# > 0)) || return 0
  if (builtin exec "$@"); then __sandhost_unwind 0; else __sandhost_unwind $?; fi
}

# A function cannot replace `exec` itself, because the shell undoes a function's redirections. An
# alias therefore puts $__sandhost_if_program before the word. That reference reads the command's
# own text, and gives the prefix of the function above only if a word comes before any redirection.
# A pattern that matches removes the whole text, which leaves the key `matched`.
declare -A __sandhost_table=([matched]=program [is_program]=__sandhost_)
__sandhost_patterns=('*-}"exec [!0-9<>&{]*' '*-}"exec [0-9][!0-9<>]*')
__sandhost_last='${__sandhost_table[matched${BASH_COMMAND##${__sandhost_patterns[N]}}]-}'
__sandhost_last=${__sandhost_last/\[N/[0}${__sandhost_last/\[N/[1}
declare -n __sandhost_if_program="__sandhost_table[is_$__sandhost_last]"

# The driver's traps, which also apply once the code has reset one of its own.
declare -A __sandhost_own_traps=(
  [EXIT]='{ __sandhost_last=$?; __sandhost_on_exit "$__sandhost_last" "$@"; } 2>/dev/null'
  [ERR]='{ __sandhost_last=$?; [[ $- != *e* ]] || __sandhost_unwind $__sandhost_last; } 2>/dev/null'
  # A write to a full disk may raise this signal, which must not end the shell.
  [XFSZ]=': __sandhost'
  # The guest sends this signal if a cell goes on after SIGINT.
  [URG]='__sandhost_unwind 130'
)
__sandhost_signals=(
  EXIT HUP INT [4]=ILL TRAP ABRT BUS FPE [10]=USR1 SEGV USR2 PIPE ALRM TERM [24]=XCPU [31]=SYS
)
for __sandhost_last in "${!__sandhost_signals[@]}"; do
  ((__sandhost_last > 0)) || continue
  __sandhost_text="__sandhost_unwind $((128 + __sandhost_last))"
  __sandhost_own_traps[${__sandhost_signals[__sandhost_last]}]=$__sandhost_text
done
# The code's own text for each trap that `trap` has had to wrap or to withhold.
declare -A __sandhost_wrapped=()

# Prints traps as the code set them. The arguments are what the builtin prints, split into words.
__sandhost_print_traps() {
  while (($# >= 4)); do
    if [[ $3 != *__sandhost* ]]; then
      builtin printf 'trap -- %s %s\n' "'${3//\'/\'\\\'\'}'" "$4"
    elif [[ ${__sandhost_wrapped[$4]+set} ]]; then
      __sandhost_print_traps trap -- "${__sandhost_wrapped[$4]}" "$4"
    fi
    builtin shift 4
  done
}

# Sets __sandhost_text to the trap that stands for the code's trap $1 on the signal $2.
__sandhost_wrap_trap() {
  local name=${2^^}
  name=${name#SIG} __sandhost_text=$1
  [[ $name =~ ^[0-9]+$ ]] && name=${__sandhost_signals[10#$name]-$name}
  [[ $name == RETURN || ($BASHPID == "$$" && $name =~ ^[A-Z0-9]+$) ]] || return 0
  builtin unset -v "__sandhost_wrapped[$name]"
  if [[ $1 == - ]]; then
    __sandhost_text=${__sandhost_own_traps[$name]--}
    return
  fi
  # Unlike a test, `case` leaves $? and $PIPESTATUS as the code's text expects them.
  case $name in
    EXIT) __sandhost_text=${__sandhost_own_traps[EXIT]} ;;
    ERR)
      __sandhost_text='case ${__sandhost_status:+0:}${#BASH_SOURCE[@]}:$((__sandhost_failure = $?))'
      __sandhost_text+=' in 0:*) ;; *) '$1$'\n;; esac\n'
      __sandhost_text+='{ [[ $- != *e* ]] || __sandhost_unwind $__sandhost_failure; } 2>/dev/null'
      ;;
    RETURN)
      __sandhost_text='case ${FUNCNAME-__sandhost} in trap | __sandhost*) ;; *) '$1$'\n;; esac'
      ;;
    *) return 0 ;;
  esac
  __sandhost_wrapped[$name]=$1
}

# Replaces the builtin, so that the code's traps do not displace the driver's.
# shellcheck disable=SC2064 # The arguments are the caller's.
trap() {
  { local - && builtin set +x; } 2>/dev/null
  local __sandhost_action __sandhost_signal __sandhost_text __sandhost_failed=0
  if [[ $# == 0 || $1 == -p ]]; then
    __sandhost_text=$(builtin trap "$@") || __sandhost_failed=$?
    builtin eval "__sandhost_words=($__sandhost_text)"
    __sandhost_print_traps "${__sandhost_words[@]}"
  elif [[ $1 == -[!-]* || $1 == --?* ]]; then
    builtin trap "$@" || __sandhost_failed=$?
  else
    [[ $1 != -- ]] || builtin shift
    [[ $# -gt 1 && ! $1 =~ ^[0-9]+$ ]] || builtin set -- - "$@"
    __sandhost_action=$1
    for __sandhost_signal in "${@:2}"; do
      __sandhost_wrap_trap "$__sandhost_action" "$__sandhost_signal"
      builtin trap -- "$__sandhost_text" "$__sandhost_signal" || __sandhost_failed=$?
    done
  fi
  return "$__sandhost_failed"
}
# Without this attribute, the function could not reset the DEBUG and RETURN traps.
declare -ft trap

# This is the EXIT trap. $1 is the shell's status, and the rest are its positional parameters.
__sandhost_on_exit() {
  [[ $__sandhost_in_cell && $BASHPID == "$$" ]] || return 0
  __sandhost_options=${__sandhost_options:-$-}
  builtin set +aex
  __sandhost_set=$SHELLOPTS
  __sandhost_shopt=$BASHOPTS
  builtin set +uv +o posix
  builtin shopt -u expand_aliases
  builtin eval "$__sandhost_state_code"
  __sandhost_hand_over "$@"
}

# Puts back the guards that an earlier cell may have removed.
__sandhost_guard_cell() {
  builtin trap -- "${__sandhost_own_traps[EXIT]}" EXIT
  builtin export -n __sandhost_last __sandhost_options
  builtin shopt -s expand_aliases
  builtin alias exec='"${__sandhost_if_program-}"exec'
}

set -E
for __sandhost_last in "${!__sandhost_own_traps[@]}"; do trap - "$__sandhost_last"; done

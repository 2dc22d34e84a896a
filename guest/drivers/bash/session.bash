# shellcheck shell=bash
# The driver that runs a session's Bash cells. src/processes/driver_connection.hpp describes its
# messages.
#
# Cells are sourced at the top level, so what they declare is global. endings.bash makes whatever
# would end a script end only the cell.
# shellcheck disable=SC2154 # The driver's other files set the variables that this one only reads.

# The guest's socket, and copies of the output pipes, are kept clear of the fds that scripts choose.
[[ ${__sandhost_carried-} ]] || exec 253<&3 3<&- 251>&1 252>&2
__sandhost_bash=$BASH
__sandhost_in_cell=
__sandhost_status=
__sandhost_options=
__sandhost_restore=()

# Sends a message of the kind $1, with the one field $2.
__sandhost_send() {
  builtin printf '%s %d\n%s' "$1" "${#2}" "$2" >&253
}

# Undoes a cell's `exec >file`, which would otherwise swallow the output of every later cell.
__sandhost_reset_output() {
  local fd tries=0
  for fd in /dev/fd/1 /dev/fd/2; do
    [[ $fd -ef /dev/fd/251 || $fd -ef /dev/fd/252 || ! -p $fd ]] || tries=100
  done
  command exec 1>&251 2>&252
  # After `exec > >(tee log)`, the last of the cell's output is still on its way through `tee`.
  while ((tries-- > 0)) && builtin kill -0 "${!:-}" 2>/dev/null; do
    builtin read -r -t 0.01 -u 253 fd
  done
}

# Puts back the variables that the cell's environment replaced.
__sandhost_end_environment() {
  local __sandhost_command
  [[ -z ${SANDHOST_TOOLS-} ]] || PATH=${PATH//"$SANDHOST_TOOLS/bin:"/}
  for __sandhost_command in "${__sandhost_restore[@]}"; do builtin eval "$__sandhost_command"; done
  __sandhost_restore=()
}

# Cleans up after a cell, and reports its status.
__sandhost_finish() {
  local __sandhost_result=${__sandhost_status:-$1}
  if [[ $__sandhost_status ]]; then
    builtin shopt -u extdebug
    builtin set -E
  fi
  __sandhost_in_cell=
  __sandhost_status=
  __sandhost_reset_output
  __sandhost_end_environment 2>/dev/null
  __sandhost_send "done" "$((__sandhost_result & 255))"
}

# Reads one NUL-terminated field into the caller's `field`, and subtracts it from `length`.
__sandhost_field() {
  IFS= builtin read -r -d '' -u 253 field || builtin exit
  length=$((length - ${#field} - 1))
}

# Waits for a message, and stores its kind and its fields. The last field is __sandhost_code.
__sandhost_receive() {
  local LC_ALL=C TMOUT='' length field count
  # In POSIX mode, a trapped signal makes `read` fail.
  until IFS=' ' builtin read -r -u 253 __sandhost_kind length; do (($? > 128)) || builtin exit; done
  if [[ $__sandhost_kind == restore || $__sandhost_kind == state ]]; then
    if [[ $__sandhost_kind == restore ]]; then
      __sandhost_field
      __sandhost_workspace=$field
    fi
    __sandhost_code=
    ((length == 0)) || IFS= builtin read -r -N "$length" -u 253 __sandhost_code
    return
  fi
  __sandhost_field
  __sandhost_input=${field:-/dev/null}
  __sandhost_field
  __sandhost_environment=()
  for ((count = field; count > 0; count--)); do
    __sandhost_field
    __sandhost_environment+=("$field")
  done
  IFS= builtin read -r -N "$length" -u 253 __sandhost_code
}

# Gives the variable $1 the value $2 until the cell ends.
__sandhost_set_for_cell() {
  local __sandhost_flags='' __sandhost_old=''
  case $1 in
    # A new shell takes no notice of these either.
    _ | BASH | BASHPID | BASH_VERSI* | EUID | IFS | LINENO | OPTIND | PPID | PWD | RANDOM | UID)
      return
      ;;
    BASH_ENV)
      __sandhost_warn "$1 is read only as Bash starts, so it applies to the cell's children alone"
      ;;
  esac
  if builtin declare -p -- "$1" &>/dev/null; then
    local -
    builtin set +u
    __sandhost_flags=${!1@a} __sandhost_old=${!1@A}
    [[ -R $1 || $__sandhost_flags == *[aA]* || ! -v $1 ]] &&
      __sandhost_old=$(builtin declare -p -- "$1")
    __sandhost_old=${__sandhost_old#declare }
  fi
  if [[ ! $1 =~ ^[A-Za-z_][A-Za-z0-9_]*$ || $__sandhost_flags == *r* || $1 == SECONDS ]]; then
    __sandhost_warn "a running shell cannot set ${1::200}, so the cell ran without it;" \
      "give it to the session, or use as_script"
    return
  fi
  __sandhost_restore+=("builtin unset -v $1" "${__sandhost_old:+declare -g $__sandhost_old}")
  if [[ -R $1 ]]; then builtin unset -n "$1"; else builtin unset -v "$1"; fi
  builtin export "$1=$2"
}

# Sends a warning that is made of the arguments.
__sandhost_warn() {
  local IFS=' ' LC_ALL=C
  __sandhost_send warning "$*"
}

# Applies the cell's environment, and reports that the cell has started.
__sandhost_begin() {
  local __sandhost_entry
  for __sandhost_entry in "${__sandhost_environment[@]}"; do
    __sandhost_set_for_cell "${__sandhost_entry%%=*}" "${__sandhost_entry#*=}"
  done
  # The tools' folder is added to the shell's own PATH, which the cell may change for good.
  [[ -z ${SANDHOST_TOOLS-} ]] || PATH=$SANDHOST_TOOLS/bin:${PATH-}
  __sandhost_guard_cell
  # The prefix restores those of `set -a`, `-e` and `-x` that the last cell left on.
  __sandhost_code="${__sandhost_options:+set -$__sandhost_options; }$__sandhost_code"
  __sandhost_options=
  __sandhost_in_cell=1
  __sandhost_send started ""
}

# The outer loop outlives a `break` in a cell.
while :; do
  while {
    __sandhost_last=$?
    builtin trap - DEBUG
    __sandhost_options=${__sandhost_options:-$-}
    builtin set +aex
    __sandhost_options=${__sandhost_options//[^aex]/}
  } 2>/dev/null; do
    if [[ ${__sandhost_carried-} ]]; then
      __sandhost_late=
      {
        builtin eval "${__sandhost_state_code?}"
        __sandhost_take_over
        builtin eval "$__sandhost_late"
      } &>/dev/null || :
      __sandhost_finish "$__sandhost_carried_status"
    fi
    [[ $__sandhost_in_cell ]] && __sandhost_finish "$__sandhost_last"
    __sandhost_receive
    if [[ $__sandhost_kind == save ]]; then
      (
        __sandhost_workspace=$__sandhost_input
        __sandhost_traps=$(builtin trap -p)
        __sandhost_set=$SHELLOPTS
        __sandhost_shopt=$BASHOPTS
        builtin shopt -u expand_aliases
        builtin eval "$__sandhost_state_code"
        __sandhost_save "$@"
      ) &>/dev/null || __sandhost_send failed "its subshell failed, perhaps at the process limit"
      continue
    elif [[ $__sandhost_kind == restore ]]; then
      __sandhost_late=
      {
        builtin eval "$__sandhost_state_code"
        __sandhost_load
        builtin eval "$__sandhost_late"
        __sandhost_send restored ""
      } &>/dev/null || :
      continue
    fi
    __sandhost_arguments=("$@")
    __sandhost_begin
    # shellcheck source=/dev/null
    builtin source /dev/fd/254 254<<<"$__sandhost_code" <"$__sandhost_input"
  done
done

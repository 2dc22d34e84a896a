# shellcheck shell=bash
# Holds `bash main.sh` until its request arrives. Bash reads this file as $BASH_ENV, just before it
# opens the script. src/jobs/held_script.hpp explains which requests it serves.

# The names here are local, and the call ends by giving $_ its first value again.
__sandhost_hold() {
  builtin local __sandhost_count __sandhost_variables
  builtin unset -f __sandhost_hold
  builtin unset -v BASH_ENV
  ((BASH_VERSINFO[0] >= 5)) || builtin exit
  builtin echo 'ready 0' >&3
  builtin read -r -d '' -u 3 __sandhost_count || builtin exit
  __sandhost_count=${__sandhost_count#*$'\n'}
  if ((__sandhost_count)); then
    builtin mapfile -d '' -t -n "$__sandhost_count" -u 3 __sandhost_variables
    builtin export "${__sandhost_variables[@]}"
  fi
  builtin echo 'started 0' >&3
  exec 3<&- 4<&-
  SECONDS=0
}
# A new shell has no PIPESTATUS. This temporary one takes its updates, and `return` skips the last.
PIPESTATUS='' eval '__sandhost_hold "$_"; return'

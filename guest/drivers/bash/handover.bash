# shellcheck shell=bash
# Carries the state of a shell that is exiting in the middle of a cell to a new shell, which takes
# its place in the same process. Open files, limits and child processes therefore stay as they are.
# shellcheck disable=SC2016,SC2034,SC2154 # The driver's other files share these variables.

# Removes the local variables of the functions that were running, which hide the global ones. Only a
# global variable can be reached with `declare -g`, so an attribute with no effect marks those.
__sandhost_drop_locals() {
  builtin local __sandhost_name __sandhost_depth
  builtin shopt -u localvar_unset
  __sandhost_list_variables
  for __sandhost_name in "${__sandhost_names[@]}"; do
    [[ $__sandhost_name != @(__sandhost*|BASH_*|FUNCNAME|PIPESTATUS|_) ]] || continue
    for ((__sandhost_depth = ${#FUNCNAME[@]}; __sandhost_depth > 0; __sandhost_depth--)); do
      if [[ -R $__sandhost_name ]]; then
        [[ $(__sandhost_mark_reference "$__sandhost_name") != 'declare -nt'* ]] || continue 2
        builtin unset -n "$__sandhost_name"
        continue
      fi
      builtin declare -gt "$__sandhost_name"
      [[ ${!__sandhost_name@a} != *t* ]] || break
      # A local variable that is read-only cannot be removed, so the state leaves it out.
      builtin unset -v "$__sandhost_name" || __sandhost_locals+=" $__sandhost_name "
    done
    builtin declare -g +t "$__sandhost_name"
  done
}

# Marks the global reference $1, making one if need be, and prints the variable that is visible.
__sandhost_mark_reference() {
  builtin declare -gnt "$1"
  builtin declare -p "$1"
}

# Prints the script that the new shell runs. Its arguments are the positional parameters.
__sandhost_print_successor() {
  __sandhost_environment=()
  __sandhost_workspace=
  __sandhost_carried=$(__sandhost_dump "$@") || return
  builtin declare -p __sandhost __sandhost_carried __sandhost_carried_status
  builtin printf 'eval "$__sandhost"'
}

# Replaces this shell. $1 is its status, and the rest are the positional parameters.
__sandhost_hand_over() {
  builtin local __sandhost_jobs __sandhost_successor
  __sandhost_carried_status=${__sandhost_status:-$1}
  # For an error in an expansion, `bash -c` has the status 127 where a script has 1.
  [[ $1 != 127 || $__sandhost_options == *e* ]] || __sandhost_carried_status=1
  __sandhost_options=${__sandhost_options//[^aex]/}
  __sandhost_traps=$(builtin trap -p)
  __sandhost_jobs=$(builtin jobs -pr)
  builtin shift
  builtin shopt -u nocasematch
  # Below this function and the trap's are those that the cell was running.
  if [[ ${FUNCNAME[*]:2} != ?(source) ]]; then
    builtin set -- "${__sandhost_arguments[@]}"
    __sandhost_drop_locals
  fi
  __sandhost_end_environment
  __sandhost_successor=$(__sandhost_print_successor "$@") || return
  [[ ! $__sandhost_jobs ]] ||
    __sandhost_warn 'this error restarted the shell, with its variables. Its background jobs go on,' \
      'but `jobs`, `wait` and `$!` no longer know them:' "${__sandhost_jobs//$'\n'/, }"
  # The state has these variables, and some of them, such as BASH_ENV, would act on the new shell.
  __sandhost_list_variables
  builtin export -n "${__sandhost_names[@]}"
  builtin export SHLVL
  # A shell cannot trap a signal that was ignored as it started.
  builtin trap - "${!__sandhost_own_traps[@]}"
  builtin exec -a bash "$__sandhost_bash" -c \
    'IFS= read -r -N 2000000000 -u 250 __sandhost; exec 250<&-; eval "$__sandhost"' bash \
    250<<<"$__sandhost_successor" 0</dev/null 1>&251 2>&252 254<&-
}

# Applies the state that the last shell handed over, apart from running __sandhost_late.
__sandhost_take_over() {
  __sandhost_apply_all "$__sandhost_carried"
  __sandhost_carried=
}

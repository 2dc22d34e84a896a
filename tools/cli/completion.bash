# shellcheck shell=bash
# Completion for sandhost. The choices are read from its --help, so they always match the program.

# Prints the subcommands that the help text in $1 lists, in CLI11's format or in argparse's.
_sandhost_subcommands() {
  awk 'tolower($0) ~ /^subcommands:/ { listing = 1; next }
       /^[^ ]/ { listing = 0 }
       listing && /^  [a-z]/ { print $1 }
       /^  \{[a-z,]+\}$/ { gsub(/[{},]/, " "); print }' <<<"$1" | xargs
}

_sandhost() {
  local word help choices typed=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[0]/#\~/$HOME}")
  help=$("${command[@]}" --help 2>/dev/null)
  for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
    [[ -n $word && " $(_sandhost_subcommands "$help") " == *" $word "* ]] || break
    command+=("$word")
    help=$("${command[@]}" --help 2>/dev/null)
  done
  if [[ $typed == -* ]]; then
    choices=$(grep -oE '^ +(-[a-z], ?)?--[a-z-]+' <<<"$help" | grep -oE -- '--[a-z-]+')
  else
    choices=$(_sandhost_subcommands "$help")
  fi
  # If nothing matches, the shell offers file names.
  # shellcheck disable=SC2207 # zsh has no mapfile.
  COMPREPLY=($(compgen -W "$choices" -- "$typed"))
}

complete -o default -F _sandhost sandhost

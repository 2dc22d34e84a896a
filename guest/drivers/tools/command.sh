#!/bin/sh
# shellcheck shell=sh
# Calls the tool that this file is named after, and prints its result. The host puts a copy for each
# tool in the run's folder, which protocol/tool_calls.hpp describes.
folder=${0%/*}/..
# A tool may have the name of a program that this script needs.
PATH=/usr/bin:/bin:${PATH#"${0%/*}":}

fail() {
  echo "${0##*/}: the run that had this tool has ended" >&2
  exit 1
}

# A policy may forbid /dev/null, so the statistics of dd go to a closed fd.
connection=$(dd bs=1 count=1 2>&- <"$folder/free")
[ -n "$connection" ] || fail
exec 4<"$folder/$connection.answers" 3>"$folder/$connection.calls"
{
  printf '%s\0' "${0##*/}"
  [ $# -eq 0 ] || printf '+%s\0' "$@"
  printf '\0'
} >&3
read -r status length <&4 || fail
[ "$status" != ok ] || exec head -c "$length" <&4
printf '%s: ' "${0##*/}" >&2
head -c "$length" <&4 >&2
echo >&2
exit 1

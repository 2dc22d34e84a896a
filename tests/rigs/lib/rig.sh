# shellcheck shell=bash disable=SC2034
# Functions that every rig shares. Source this file with the rig's name as its argument.

# shellcheck source=tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../tools/common.sh"

die() {
  say "$*"
  exit 2
}

name=${1-}
rig=$root/tests/rigs/$name
[[ -f $rig/config.yaml ]] ||
  die "name a rig: $(cd "$root/tests/rigs" && dirname -- */config.yaml | xargs)"

# A rig's state is kept outside the checkout, because a socket's path must be short.
instance=rig-$name-$(cksum <<<"$root" | cut -d ' ' -f 1)
state=/var/tmp/sandhost-$instance
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sandhost-rigs
PATH=$cache/engines/usr/bin:$cache/engines/usr/sbin:$cache/kubernetes/bin:$PATH:/usr/sbin:/sbin

# Prints the pid of the first process in the rig's pid namespace, or fails if it is not running.
first_process() {
  local pid
  pid=$(cat "$state/pid" 2>/dev/null) && grep -qsaF "$rig/inside" "/proc/$pid/cmdline" && echo "$pid"
}

is_up() {
  [[ -f $state/ready ]] && { [[ ! -f $rig/inside ]] || first_process >/dev/null; }
}

fill_in() {
  sed -e "s|@STATE@|$state|g" -e "s|@CACHE@|$cache|g" -e "s|@INSTANCE@|$instance|g" \
    -e "s|@PORT@|$(cat "$state/port" 2>/dev/null)|g"
}

# wait_for WHAT COMMAND... repeats the command until it succeeds, for up to two minutes.
wait_for() {
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $what"
    sleep 0.1
  done
}

# Runs the rig's `inside` in pid, mount, network and UTS namespaces of its own, with no route out.
# A port on this machine's loopback, named in $state/port, is forwarded to port $1 inside.
start_inside() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])' \
    >"$state/port"
  setsid unshare --pid --fork --mount-proc --uts "$root/tests/rigs/lib/enclose" "$name" "$1" \
    </dev/null >"$state/inside.log" 2>&1 &
  wait_for "the rig's namespaces" test -S "$state/bridge.sock"
  pgrep --parent $! >"$state/pid"
}

inside() {
  nsenter --target "$(first_process)" --pid --mount --net --uts "$@"
}

remove_cgroups() {
  local cgroup
  for cgroup in /sys/fs/cgroup/"$instance" /sys/fs/cgroup/*/"$instance"; do
    [[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -exec rmdir {} + || return 1
  done
}

take_down() {
  local pid
  if pid=$(first_process); then
    kill -KILL "$pid"
    wait_for "the rig to end" test ! -s "/proc/$pid/cmdline"
  fi
  wait_for "the rig's cgroups to empty" remove_cgroups
  rm -rf "$state" "$root/build/rigs/$name" "$root/build/rigs/$name.yaml"
}

# Builds the image that all backends are tested with. The image has the packages that the tests use.
build_test_image() {
  install_packages mmdebstrap squashfs-tools-ng
  command -v npm >/dev/null || install_packages npm
  PYTHONPATH=$root/tools python3 -c 'from image.command_line import main; main()' build \
    --cache "$cache/microvm" --name test --apt curl git --npm is-number --language c typescript \
    --pip duckdb ipython numpy pandas matplotlib requests httpx "$@" >&2
}

# make_certificate NAME SUBJECT [ALTERNATIVE_NAMES] writes a key and a certificate. The first call
# also makes the CA that signs them.
make_certificate() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  [[ -f $state/ca.pem ]] ||
    openssl req -x509 "${key[@]}" -subj /CN=rig -keyout "$state/ca.key" -out "$state/ca.pem"
  openssl req -x509 "${key[@]}" -subj "$2" -CA "$state/ca.pem" -CAkey "$state/ca.key" \
    -addext basicConstraints=CA:FALSE ${3:+-addext "subjectAltName=$3"} \
    -keyout "$state/$1.key" -out "$state/$1.pem"
} 2>>"$state/openssl.log"

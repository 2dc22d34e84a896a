# shellcheck shell=bash
# Fetches the engines and makes the test image, once. They are unpacked into the cache and not
# installed, so that no service starts on the machine.

# shellcheck source=tests/rigs/lib/rig.sh
source "$(dirname "${BASH_SOURCE[0]}")/rig.sh" "$1"

# cached NAME MAKER: unless $cache/NAME exists, runs MAKER in an empty folder that then becomes it.
cached() {
  mkdir -p "$cache"
  (
    flock 9
    [[ ! -d $cache/$1 ]] || exit 0
    say "making $cache/$1"
    rm -rf "$cache/$1.part"
    mkdir "$cache/$1.part"
    cd "$cache/$1.part" || exit
    "$2" >&2
    mv "$cache/$1.part" "$cache/$1"
  ) 9>"$cache/$1.lock"
}

debian_mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1
}

unpack_engines() {
  apt-get update -qq || say "going on with the old package lists"
  local download=(-qq -o APT::Sandbox::User=root)
  apt-get "${download[@]}" download docker.io containerd runc containernetworking-plugins \
    docker-registry busybox-static
  # Debian 12's runsc does not run on recent kernels. Debian 13's does, and is static.
  mkdir -p apt/lists/partial apt/none
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) trixie main" \
    >apt/sources.list
  download+=(-o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/none"
    -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt")
  apt-get "${download[@]}" update
  apt-get "${download[@]}" download runsc
  for package in *.deb; do dpkg -x "$package" .; done
  rm -r apt ./*.deb
}

fetch_engines() {
  install_packages socat iproute2 nftables iptables procps jq curl openssl libdevmapper1.02.1
  cached engines unpack_engines
  declare -f build_test_image | cmp -s - "$cache/container/recipe" || rm -rf "$cache/container"
  cached container write_container_image
}

# The test image is tagged as python:3.11-slim, the backends' default, so nothing is pulled.
write_container_image() {
  build_test_image --oci image.tar --tag python:3.11-slim
  declare -f build_test_image >recipe
}

# Writes the settings of a registry on port 5000, which admits `user` with the password `password`.
configure_registry() {
  # shellcheck disable=SC2016
  perl -e 'print "user:", crypt("password", q($2y$04$) . "." x 22), "\n"' >"$state/htpasswd"
  fill_in <"$root/tests/rigs/lib/registry.yaml" >"$state/registry.yaml"
}

# list_containers SOCKET PID prints the ids of the containers that the host with this pid has made.
list_containers() {
  curl -sSf --unix-socket "$1" 'http://engine/containers/json?all=1' |
    jq -r --arg pid "$2" '.[] | select((.Labels["sandhost/owner"] // "" | split(".")[1]) == $pid) | .Id'
}

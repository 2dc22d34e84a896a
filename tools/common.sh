# shellcheck shell=bash
# Functions that the scripts share. They report on standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/build/venv
# With these settings, ccache shares compiled files between checkouts.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

say() {
  printf 'sandhost: %s\n' "$*" >&2
}

is_installed() {
  [[ $(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

# Installs those of the named Debian packages that are missing.
install_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu, so install the like of these yourself: $*"
    return
  fi
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo >/dev/null; then
      say "there is no sudo. As root, run: apt-get install ${missing[*]}"
      return 1
    fi
  fi
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 </dev/null || say "going on with the old package lists"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 </dev/null
}

install_build_packages() {
  local boost=(libboost-dev libboost-url-dev) more=()
  if grep -qs bookworm /etc/os-release; then boost=(libboost1.81-dev libboost-url1.81-dev); fi
  # The build fetches cloudpickle with pip.
  python3 -c 'import pip' 2>/dev/null || more+=(python3 python3-pip)
  install_packages g++ cmake ninja-build ccache "${boost[@]}" nlohmann-json3-dev libyaml-cpp-dev \
    libspdlog-dev libcli11-dev libseccomp-dev libssl-dev libcurl4-openssl-dev libarchive-dev \
    libnghttp2-dev libprotozero-dev libxxhash-dev libgtest-dev libgmock-dev pkg-config \
    libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc "${more[@]}" "$@"
}

# Installs the compiler that builds the guest for the other of x86-64 and arm64, or says why not.
install_cross_compiler() {
  local target=aarch64-linux-gnu
  [[ $(uname -m) == x86_64 ]] || target=x86_64-linux-gnu
  if command -v "$target-g++" >/dev/null; then return; fi
  # apt would remove gcc-multilib without asking.
  if is_installed gcc-multilib; then
    say "the guest for ${target%%-*} needs g++-${target/_/-}, which conflicts with gcc-multilib; remove that, or build in a container"
    return 1
  fi
  install_packages "g++-${target/_/-}" && command -v "$target-g++" >/dev/null
}

# install_requirements VENV FILE makes a virtual environment with the packages that FILE lists.
install_requirements() {
  if cmp -s "$2" "$1/requirements.txt"; then return; fi
  say "installing the packages in ${2#"$root/"} into ${1#"$root/"}"
  /usr/bin/python3 -m venv "$1" >&2
  "$1/bin/pip" install -q -r "$2" >&2
  cp "$2" "$1/requirements.txt"
}

# Installs cargo, rustfmt and clippy, by rustup where that manages Rust, and otherwise from Debian.
install_rust() {
  if { cargo fmt --version && cargo clippy --version; } &>/dev/null; then return; fi
  if command -v rustup >/dev/null; then
    say "installing rustfmt and clippy"
    rustup component add rustfmt clippy >&2
  else
    install_packages cargo rustc rustfmt rust-clippy
  fi
}

install_test_packages() {
  local more=()
  command -v node >/dev/null || more+=(nodejs)
  command -v npm >/dev/null || more+=(npm)
  command -v go >/dev/null || more+=(golang-go)
  command -v javac >/dev/null || more+=(default-jdk-headless)
  # Installing the fuzzers' runtime may upgrade libc's headers, which would void ccache after a build.
  install_build_packages libclang-rt-19-dev abigail-tools bubblewrap git make perl zsh \
    python3-venv python3-pip python3-numpy python3-pandas python3-matplotlib python3-pil \
    python3-ipython python3-psutil python3-wheel node-typescript r-base-core rpm "${more[@]}"
  install_rust
  # Outside CI, the tests of the other architecture's guest are skipped if it cannot be built.
  install_cross_compiler || [[ -z ${CI-} ]]
  install_requirements "$venv" "$root/tests/requirements.txt"
}

# build_folder PRESET prints the folder that a preset of CMakePresets.json builds in.
build_folder() {
  case $1 in
    default | package | test) echo "$root/build" ;;
    *) echo "$root/build/$1" ;;
  esac
}

# configure PRESET runs CMake, and shows its output only if it fails.
configure() {
  local output
  output=$(cd "$root" && cmake --preset "$1" 2>&1) || {
    printf '%s\n' "$output" >&2
    return 1
  }
}

# build PRESET [TARGET...] builds the targets, or everything.
build() {
  configure "$1" && ninja -C "$(build_folder "$1")" -j "$(nproc)" "${@:2}" >&2 </dev/null
}

# Starts the named rigs, and stops them when the script ends.
start_rigs() {
  local name
  rigs=("$@")
  trap 'for name in "${rigs[@]}"; do "$root/tests/rigs/down" "$name"; done' EXIT
  for name in "${rigs[@]}"; do "$root/tests/rigs/up" "$name"; done
}

# shellcheck shell=bash
# Set-up that the scripts share. Sourcing it moves to the top of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=${CARGO_TARGET_DIR:-$PWD/target}
# shellcheck disable=SC2034 # for the scripts that source this file
readonly dist=$target/dist
# Debian puts the broker in /usr/sbin, and a shell that has just run rustup's installer lacks its folder.
PATH=$PATH:/usr/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() { command -v "$1" > /dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo: $*"
    fi
}

# Installs the package of each NEED:PACKAGE whose need, a command or an absolute path, is missing.
install_missing() {
    local pair need packages=()
    for pair in "$@"; do
        need=${pair%:*}
        have "$need" || [[ $need == /* && -e $need ]] || packages+=("${pair##*:}")
    done
    ((${#packages[@]} == 0)) || install_packages "${packages[@]}"
}

install_packages() {
    have apt-get || die "install the equivalent of these Debian packages, and run this again: $*"
    say "Installing $*"
    # Mosquitto's package starts a system broker and enables it at boot. The scripts want only the program.
    local hold_broker=false status=0
    if [[ " $* " == *" mosquitto "* && -d /run/systemd/system ]]; then
        hold_broker=true
        as_root systemctl --quiet mask --runtime mosquitto.service
    fi
    # One unreachable third-party source fails the update, and need not fail the installation.
    as_root apt-get -qq -o DPkg::Lock::Timeout=120 update >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=120 install --no-install-recommends "$@" >&2 || status=$?
    if $hold_broker; then
        as_root systemctl --quiet unmask --runtime mosquitto.service
        as_root systemctl --quiet disable mosquitto.service || true
        say "The system's broker was left off. To use it: systemctl enable --now mosquitto"
    fi
    ((status == 0)) || die "could not install $*"
}

need_rust() {
    have cargo || die "Rust is missing; install it from https://rustup.rs"
    install_missing cc:gcc /usr/include/stdio.h:libc6-dev
}

need_cargo_deny() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/promptd/cargo-deny
    PATH=$PATH:$prefix/bin
    have cargo-deny && return
    say "Installing cargo-deny in $prefix"
    if have micromamba; then
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge cargo-deny >&2
    else
        cargo install --quiet --locked --debug --root "$prefix" cargo-deny
    fi
}

debian_name() {
    case $1 in
        aarch64) echo arm64 ;;
        x86_64) echo amd64 ;;
        *) die "the architecture must be aarch64 or x86_64, not $1" ;;
    esac
}

has_target() { [[ -d $("$1" --print target-libdir --target "$2" 2> /dev/null) ]]; }

# Makes `cargo` one that can build for the target TRIPLE.
need_target() {
    local triple=$1 version=1.94.0
    local conda=${XDG_CACHE_HOME:-$HOME/.cache}/promptd/rust-$version
    has_target rustc "$triple" && return
    if ! has_target "$conda/bin/rustc" "$triple"; then
        say "Adding Rust's $triple target"
        # Without a route to its server, rustup hangs.
        have rustup && timeout 45 rustup target add "$triple" && return
        have micromamba || die "Rust's $triple target is missing; add it with: rustup target add $triple"
        say "rustup could not, so installing conda-forge's Rust in $conda"
        micromamba create --yes --quiet --prefix "$conda" --override-channels --channel conda-forge \
            "rust=$version" "rust-std-$triple=$version" >&2 ||
            die "neither rustup nor micromamba could install Rust's $triple target"
    fi
    # Two compilers that share a folder rebuild each other's work.
    export PATH=$conda/bin:$PATH CARGO_TARGET_DIR=$target/conda "CARGO_TARGET_${HOSTTYPE^^}_UNKNOWN_LINUX_GNU_LINKER=cc"
}

# Lets cargo build for ARCH, and qemu run the result, unless it is this machine's own.
need_cross() {
    local arch=$1 debian
    debian=$(debian_name "$arch")
    [[ $arch != "$HOSTTYPE" ]] || return 0
    install_missing "qemu-$arch:qemu-user" "$arch-linux-gnu-gcc:gcc-${arch/_/-}-linux-gnu" \
        "/usr/$arch-linux-gnu/include/stdio.h:libc6-dev-$debian-cross"
    need_target "$arch-unknown-linux-gnu"
    export "CARGO_TARGET_${arch^^}_UNKNOWN_LINUX_GNU_LINKER=$arch-linux-gnu-gcc"
}

# Runs a static program of ARCH.
run_as() { if [[ $1 == "$HOSTTYPE" ]]; then "${@:2}"; else "qemu-$1" "${@:2}"; fi; }

need_servers() { install_missing mosquitto:mosquitto dbus-daemon:dbus openssl:openssl espeak-ng:espeak-ng; }

# Puts a Python environment with tools/requirements.txt first on the PATH.
need_python() { need_venv tools/requirements.txt "$target/venv"; }

need_venv() {
    local requirements=$1 venv=$2
    if ! cmp --silent "$requirements" "$venv/requirements.txt"; then
        python3 -c 'import ensurepip' 2> /dev/null || install_packages python3 python3-venv
        say "Installing the Python tools in $venv"
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" >&2
        cp "$requirements" "$venv/requirements.txt"
    fi
    PATH=$venv/bin:$PATH
}

# Sets $promptd.
build_release() {
    say "Building promptd"
    cargo build --release --locked
    # shellcheck disable=SC2034 # for the script that sources this file
    promptd=$target/release/promptd
}

# Sets $scratch to a new folder. At exit, the background jobs are stopped and the folder is removed.
make_scratch() {
    scratch=$(mktemp -d)
    trap clean_up EXIT
}

clean_up() {
    local pid
    # The newest goes first, so that the daemon can still say goodbye to its broker.
    for pid in $(jobs -p | tac); do
        kill "$pid" 2> /dev/null || true
        wait "$pid" 2> /dev/null || true
    done
    rm -rf "$scratch"
}

# Waits until the job PID has written TEXT to LOG. Fails if the job ends first.
wait_for_log() {
    local pid=$1 text=$2 log=$3 _
    for _ in {1..300}; do
        grep -qs -- "$text" "$log" && return
        kill -0 "$pid" 2> /dev/null || break
        sleep 0.1
    done
    return 1
}

# Starts a private broker on loopback, and sets $broker_port.
start_broker() {
    local _
    # It cannot pick a free port itself, and it exits if the one that it was given is taken.
    for _ in {1..10}; do
        broker_port=$((20000 + RANDOM % 10000))
        printf '%s\n' "listener $broker_port 127.0.0.1" "allow_anonymous true" "set_tcp_nodelay true" \
            > "$scratch/mosquitto.conf"
        mosquitto -c "$scratch/mosquitto.conf" &> "$scratch/mosquitto.log" &
        wait_for_log $! ' running$' "$scratch/mosquitto.log" && return
    done
    die "the broker did not start: $(< "$scratch/mosquitto.log")"
}

# Starts a private bus, and sets $bus_address.
start_bus() {
    bus_address=unix:path=$scratch/bus
    dbus-daemon --session --nofork --nosyslog --address="$bus_address" --print-address &> "$scratch/bus.log" &
    wait_for_log $! guid= "$scratch/bus.log" || die "the bus did not start: $(< "$scratch/bus.log")"
}

# shellcheck shell=bash
# What the checks of target/dist share.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"
# shellcheck source=tests/packaging/expect.sh
source tests/packaging/expect.sh

readonly repository=HuggingFaceTB/SmolLM2-135M-Instruct
readonly question=("What is the capital of France?" --temperature 0 --max-tokens 12)

# Prints the path of the package for ARCH.
deb_for() {
    local debs=("$dist"/promptd_*_"$(debian_name "$1")".deb)
    [[ -f ${debs[0]} ]] || die "there is no package for $1 in $dist; run scripts/dist"
    realpath "${debs[0]}"
}

# Sets $model to a small real model, which it pulls once.
need_model() {
    mkdir -p "$target/check-dist"
    echo 'state_dir = "."' > "$target/check-dist/promptd.toml"
    model=$("$dist/promptd-$HOSTTYPE" --config "$target/check-dist/promptd.toml" pull $repository)
}

# Has COMMAND..., a promptd, answer with $model.
expect_answer() { expect "$1" '(The [^.]*Paris)' "${@:2}" run "$model" "${question[@]}"; }

# Builds the double of Rockchip's library for ARCH, in the folder DIR, where it keeps its journal.
build_double() {
    local triple=$1-unknown-linux-gnu
    (
        need_cross "$1"
        cargo build --quiet --locked --package rknn-double --target "$triple"
        install -D "${CARGO_TARGET_DIR:-$target}/$triple/debug/librknn_double.so" "$2/librknnrt.so"
    )
    touch "$2/script"
}

# Sets $root to a new Debian system in $scratch, made with these arguments for mmdebstrap.
make_debian() {
    install_missing mmdebstrap:mmdebstrap /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
    root=$scratch/root
    trap remove_debian EXIT
    as_root mmdebstrap --quiet --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$@" bookworm "$root"
}

remove_debian() {
    as_root rm -rf --one-file-system "$root"
    clean_up
}

# Runs a command in $root, with /proc and none of this environment but the way to the network. The mount ends with it.
in_root() {
    local name network=()
    for name in HF_ENDPOINT HF_HUB_DOWNLOAD_TIMEOUT HTTPS_PROXY https_proxy; do
        [[ -z ${!name-} ]] || network+=("$name=${!name}")
    done
    as_root unshare --mount-proc="$root/proc" \
        env --ignore-environment PATH=/usr/sbin:/usr/bin "${network[@]}" chroot "$root" "$@"
}

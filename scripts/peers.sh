# shellcheck shell=bash
# Set-up for the scripts that compare promptd with other engines. Their large files stay outside the checkout.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly peer_cache=${XDG_CACHE_HOME:-$HOME/.cache}/promptd
# It is compiled for the machine at hand, which a ready-made build is not. That takes about a quarter of an hour.
# shellcheck disable=SC2034 # for the script that sources this file
readonly llama_cpp=llama-cpp-python==0.3.38
# shellcheck disable=SC2034 # likewise
readonly torch=(torch transformers==5.27.1) smolvlm=HuggingFaceTB/SmolVLM-256M-Instruct
# shellcheck disable=SC2034 # likewise
readonly torch_vision=("${torch[@]}" torchvision pillow)

# Puts a Python environment with these packages first on the PATH.
need_peers() {
    local venv=$peer_cache/peers
    install_missing c++:g++
    if [[ ! -d $venv ]]; then
        python3 -c 'import ensurepip' 2> /dev/null || install_packages python3 python3-venv
        python3 -m venv "$venv"
    fi
    say "Checking for $*"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
    PATH=$venv/bin:$PATH
}

# Puts an environment with Home Assistant and its synthetic homes first on the PATH. It installs the rest as it starts.
need_home_assistant() {
    local python=${PYTHON:-python3.14} venv=$peer_cache/home-assistant
    have "$python" || die "Home Assistant needs Python 3.14.2 or later; set PYTHON to it"
    need_peers uv
    uv venv --quiet --allow-existing --python "$python" "$venv"
    uv pip install --quiet --python "$venv" homeassistant==2026.12.2 synthetic-home==5.0.3 mashumaro
    PATH=$venv/bin:$PATH
}

# Adds RECOGNISER, VOICE and a Wyoming server at ADDRESS to the configuration in $scratch.
add_speech() {
    install_missing espeak-ng:espeak-ng
    # shellcheck disable=SC2154 # set by make_scratch
    ln -s "$1" "$scratch/ears.gguf"
    ln -s "$2" "$scratch/mouth.onnx"
    printf '%s\n' '[[model]]' 'name = "ears"' 'path = "ears.gguf"' '[[model]]' 'name = "mouth"' 'path = "mouth.onnx"' \
        '[wyoming]' "listen = \"$3\"" >> "$scratch/promptd.toml"
}

# Sets $store to a configuration whose model store is in the cache.
make_store() {
    store=$peer_cache/promptd.toml
    mkdir -p "$peer_cache"
    echo 'state_dir = "."' > "$store"
}

# Prints the path of a Hugging Face repository's model as an F16 GGUF, which it pulls once. Needs $promptd.
pull_f16() {
    make_store
    # shellcheck disable=SC2154 # set by build_release
    "$promptd" --config "$store" pull "$1:f16"
}

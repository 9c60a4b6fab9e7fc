# shellcheck shell=bash
# An extension of Armbian's build that installs promptd. Copy it to userpatches/extensions/, and build with
# ENABLE_EXTENSIONS=promptd. It takes its files from userpatches/promptd/, which a build in Docker also sees:
#   promptd_VERSION_ARCH.deb     from scripts/dist; required
#   NAME.gguf                    a model, which may be in shards; the first of each kind by name is the default
#   mmproj-NAME.gguf             its projector
#   NAME.onnx, NAME.onnx.json    a voice
#   NAME.axera/ or NAME/         an Axera model
#   NAME.toml                    a drop-in for /etc/promptd/promptd.d/
#   librknnrt.so                 Rockchip's library
# PROMPTD_MOSQUITTO=yes adds a local broker, and PROMPTD_GOVERNORS=yes holds the clocks at their highest.

function extension_prepare_config__promptd() {
    declare -g PROMPTD_FILES="${USERPATCHES_PATH}/promptd"
    local debs=("${PROMPTD_FILES}"/promptd_*_"${ARCH}".deb) file
    # What is wrong with the files shows now, and not after an hour of building.
    if [[ ${#debs[@]} -ne 1 || ! -f ${debs[0]} ]]; then
        exit_with_error "promptd: ${PROMPTD_FILES} must hold exactly one promptd_VERSION_${ARCH}.deb"
    fi
    declare -g PROMPTD_DEB="${debs[0]}"

    for file in "${PROMPTD_FILES}"/*; do
        case $(promptd_role "${file}") in
            model)
                # Armbian builds the root in RAM if it would fit there without models.
                declare -g FORCE_USE_RAMDISK="${FORCE_USE_RAMDISK:-no}"
                ;;
            part)
                promptd_is_used "${file}" || exit_with_error "promptd: no model would use ${file##*/}" \
                    "NAME.gguf goes with mmproj-NAME.gguf, NAME.onnx with NAME.onnx.json, and a shard with the first"
                ;;
            unknown) display_alert "promptd: this is left out of the image" "${file##*/}" "wrn" ;;
        esac
    done
    if [[ -f ${PROMPTD_FILES}/librknnrt.so && ${BRANCH} != vendor ]]; then
        display_alert "promptd: librknnrt.so needs the kernel of BRANCH=vendor" "${BRANCH}" "wrn"
    fi
    add_packages_to_image ca-certificates dbus espeak-ng
    if [[ ${PROMPTD_MOSQUITTO:-no} == yes ]]; then
        add_packages_to_image mosquitto mosquitto-clients
    fi
}

# Before customize-image.sh, which can then amend the result.
function pre_customize_image__promptd() {
    local drop_ins="${SDCARD}/etc/promptd/promptd.d" models=/var/lib/promptd/models file role
    install_deb_chroot "${PROMPTD_DEB}"
    rm -f "${SDCARD}/root/${PROMPTD_DEB##*/}" "${drop_ins}/10-models.toml"

    for file in "${PROMPTD_FILES}"/*; do
        role=$(promptd_role "${file}")
        case ${role} in
            model | part)
                # A clone's history holds each file once more.
                tar --create --dereference --exclude=.git --exclude=.cache --owner=0 --group=0 --mode=u=rwX,go=rX \
                    --directory="${PROMPTD_FILES}" --add-file="${file##*/}" |
                    tar --extract --directory="${SDCARD}${models}"
                ;;
            drop-in) install -m 0644 "${file}" "${drop_ins}/" ;;
            library) install -m 0644 "${file}" "${SDCARD}/usr/lib/" ;;
        esac
        if [[ ${role} == model ]]; then
            printf '[[model]]\nname = "%s"\npath = "%s"\n' "$(promptd_stem "${file}")" "${models}/${file##*/}" \
                >> "${drop_ins}/10-models.toml"
        fi
    done
    if [[ ${PROMPTD_MOSQUITTO:-no} == yes ]]; then
        echo '[mqtt]' > "${drop_ins}/10-mqtt.toml"
        # From 2.1 on, Mosquitto would hang up on whoever sends a picture of 2 MB.
        printf '%s\n' 'max_packet_size 67108864' 'set_tcp_nodelay true' > "${SDCARD}/etc/mosquitto/conf.d/promptd.conf"
    fi
    if [[ ${PROMPTD_GOVERNORS:-no} == yes ]]; then
        chroot_sdcard systemctl enable promptd-governors.service
    fi
    # A wrong drop-in, or a model that would not load, fails the build and not the board's first boot.
    chroot_sdcard promptd check --models
}

# Prints what FILE is for. A part is a file that a model reads, and that is no model itself.
function promptd_role() {
    local name=${1##*/}
    if [[ -d $1 ]]; then
        [[ -n $(find -L "$1" -name '*.axmodel' -print -quit) ]] && echo model || echo unknown
        return
    fi
    case ${name,,} in
        *mmproj*.gguf | *.onnx.json) echo part ;;
        *-00001-of-*.gguf) echo model ;;
        *-[0-9][0-9][0-9][0-9][0-9]-of-*.gguf) echo part ;;
        *.gguf | *.onnx) echo model ;;
        *.toml) echo drop-in ;;
        librknnrt.so) echo library ;;
        promptd_*.deb) echo package ;;
        *) echo unknown ;;
    esac
}

# Prints the name of FILE without its extension and its shard's number.
function promptd_stem() {
    sed -E 's/(-[0-9]{5}-of-[0-9]{5})?\.(gguf|onnx|onnx\.json|axera)$//I' <<< "${1##*/}"
}

# Whether the part FILE has its model beside it, or a drop-in names it.
function promptd_is_used() {
    local stem file
    stem=$(promptd_stem "$1")
    for file in "${PROMPTD_FILES}"/*; do
        case $(promptd_role "${file}") in
            model) [[ $(promptd_stem "${file}") != "${stem#mmproj-}" ]] || return 0 ;;
            drop-in) ! grep --quiet --fixed-strings -- "${1##*/}" "${file}" || return 0 ;;
        esac
    done
    return 1
}

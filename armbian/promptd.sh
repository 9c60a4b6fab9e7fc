# shellcheck shell=bash
# An extension of Armbian's build that installs promptd. Copy it to userpatches/extensions/, and build with
# ENABLE_EXTENSIONS=promptd. It takes its files from userpatches/promptd/, which a build in Docker also sees:
#   promptd_VERSION_ARCH.deb   from scripts/dist; required
#   NAME.gguf                  models to serve; the first by name is the default
#   NAME.toml                  drop-ins for /etc/promptd/promptd.d/
#   librknnrt.so               Rockchip's library
# PROMPTD_MOSQUITTO=yes adds a local broker, and PROMPTD_GOVERNORS=yes holds the clocks at their highest.

function extension_prepare_config__promptd() {
    declare -g PROMPTD_FILES="${USERPATCHES_PATH}/promptd"
    local debs=("${PROMPTD_FILES}"/promptd_*_"${ARCH}".deb)
    # Now, and not after an hour of building.
    if [[ ${#debs[@]} -ne 1 || ! -f ${debs[0]} ]]; then
        exit_with_error "promptd: ${PROMPTD_FILES} must hold exactly one promptd_VERSION_${ARCH}.deb"
    fi
    declare -g PROMPTD_DEB="${debs[0]}"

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
    local drop_ins="${SDCARD}/etc/promptd/promptd.d" file name stem
    install_deb_chroot "${PROMPTD_DEB}"
    rm -f "${SDCARD}/root/${PROMPTD_DEB##*/}" "${drop_ins}/10-models.toml"

    for file in "${PROMPTD_FILES}"/*; do
        name=${file##*/}
        case ${name} in
            *.gguf)
                install -m 0644 "${file}" "${SDCARD}/var/lib/promptd/models/"
                stem=${name%.gguf}
                # Of a split model, only the first shard is named.
                if [[ ${name} != *-[0-9][0-9][0-9][0-9][0-9]-of-*.gguf || ${name} == *-00001-of-* ]]; then
                    printf '[[model]]\nname = "%s"\npath = "/var/lib/promptd/models/%s"\n' \
                        "${stem%-00001-of-*}" "${name}" >> "${drop_ins}/10-models.toml"
                fi
                ;;
            *.onnx)
                install -m 0644 "${file}" "${file}.json" "${SDCARD}/var/lib/promptd/models/"
                printf '[[model]]\nname = "%s"\npath = "/var/lib/promptd/models/%s"\n' "${name%.onnx}" "${name}" \
                    >> "${drop_ins}/10-models.toml"
                ;;
            *.toml) install -m 0644 "${file}" "${drop_ins}/" ;;
            librknnrt.so) install -m 0644 "${file}" "${SDCARD}/usr/lib/" ;;
        esac
    done
    if [[ ${PROMPTD_MOSQUITTO:-no} == yes ]]; then
        echo '[mqtt]' > "${drop_ins}/10-mqtt.toml"
    fi
    if [[ ${PROMPTD_GOVERNORS:-no} == yes ]]; then
        chroot_sdcard systemctl enable promptd-governors.service
    fi
    # A mistake in a drop-in fails the build, and not the board's first boot.
    chroot_sdcard promptd check
}

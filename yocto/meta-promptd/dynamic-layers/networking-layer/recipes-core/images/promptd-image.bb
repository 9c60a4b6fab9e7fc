SUMMARY = "A small image with promptd and a local Mosquitto broker"
DESCRIPTION = "An example to copy. Add a model's recipe to it, or log in and pull a model on the board."
LICENSE = "MIT"

inherit core-image features_check promptd_check

REQUIRED_DISTRO_FEATURES = "systemd"

# Or promptd-bin.
PROMPTD_PACKAGE ??= "promptd"
# Room for models that are pulled on the board, and for saved prompts.
# nooelint: oelint.vars.mispell.unknown
PROMPTD_FREE_MB ??= "4096"
# A line of authorized_keys, for root. Without one the image has no SSH server.
# nooelint: oelint.vars.mispell.unknown
PROMPTD_SSH_KEY ??= ""
export PROMPTD_SSH_KEY

IMAGE_FEATURES += "${@'ssh-server-openssh' if d.getVar('PROMPTD_SSH_KEY') else ''}"
IMAGE_INSTALL += "\
    ${@'axcl-runtime' if d.getVar('PROMPTD_AXCL_URI') else ''} \
    ${@'librknnrt' if d.getVar('PROMPTD_RKNNRT_URI') else ''} \
    ${PROMPTD_PACKAGE} \
    mosquitto \
    mosquitto-clients \
"
IMAGE_ROOTFS_EXTRA_SPACE = "${@int(d.getVar('PROMPTD_FREE_MB')) * 1024}"

# With no listener configured, Mosquitto takes anonymous clients from loopback alone.
promptd_enable_mqtt[doc] = "Connects promptd to the local broker, and lets that carry pictures and recordings"
promptd_enable_mqtt() {
    echo '[mqtt]' > "${IMAGE_ROOTFS}${sysconfdir}/promptd/promptd.d/10-mqtt.toml"
    printf '\n%s\n' 'max_packet_size 67108864' 'set_tcp_nodelay true' \
        >> "${IMAGE_ROOTFS}${sysconfdir}/mosquitto/mosquitto.conf"
}

promptd_allow_login[doc] = "Lets the owner of PROMPTD_SSH_KEY log in as root"
promptd_allow_login() {
    if [ -n "$PROMPTD_SSH_KEY" ]; then
        install -d -m 0700 "${IMAGE_ROOTFS}${ROOT_HOME}/.ssh"
        printf '%s\n' "$PROMPTD_SSH_KEY" >> "${IMAGE_ROOTFS}${ROOT_HOME}/.ssh/authorized_keys"
        chmod 0600 "${IMAGE_ROOTFS}${ROOT_HOME}/.ssh/authorized_keys"
    elif [ -z "${PROMPTD_OTHER_LOGIN}" ]; then
        bbwarn "nobody can log in to this image; set PROMPTD_SSH_KEY to your public key"
    fi
}
PROMPTD_OTHER_LOGIN = "${@'yes' if d.getVar('EXTRA_USERS_PARAMS') else bb.utils.filter('IMAGE_FEATURES', 'debug-tweaks empty-root-password', d)}"

ROOTFS_POSTPROCESS_COMMAND += "promptd_allow_login promptd_enable_mqtt"

# Fails an image whose configuration of promptd is wrong, or which has a model that would not load. The image's own
# promptd decides, under qemu-user.

inherit qemu

PROMPTD_EMULATOR = "${@qemu_wrapper_cmdline(d, '${IMAGE_ROOTFS}', ['${IMAGE_ROOTFS}${libdir}', '${IMAGE_ROOTFS}${base_libdir}'])}"

do_promptd_check[doc] = "Opens the image's models with the image's promptd"
do_promptd_check[depends] += "qemu-native:do_populate_sysroot"
do_promptd_check[cleandirs] = "${WORKDIR}/promptd-check"
do_promptd_check() {
    # A voice starts espeak-ng, and qemu-user does not emulate the programs that its guest starts.
    espeak="${IMAGE_ROOTFS}${bindir}/espeak-ng"
    if [ -e "$espeak" ]; then
        printf '#!/bin/sh\n%s "%s" "$@"\n' "${PROMPTD_EMULATOR}" "$espeak" > espeak-ng
        chmod +x espeak-ng
    fi
    PATH="$PWD:$PATH" env ${PROMPTD_EMULATOR} "${IMAGE_ROOTFS}${bindir}/promptd" check --models --root "${IMAGE_ROOTFS}" \
        2> errors || bbfatal "$(cat errors)"
    cat errors
}

addtask promptd_check after do_rootfs before do_image

# nooelint: oelint.file.underscores - the version is the builder's choice
SUMMARY = "Axera's libraries and firmware for its PCIe cards"
DESCRIPTION = "From the axclhost package that the image's builder supplies. Its kernel modules need a recipe of their own."
SECTION = "libs"
LICENSE = "CLOSED"

# It is proprietary, so the image's builder says where it is. See docs/guides/os-images.md.
PROMPTD_AXCL_URI ??= ""
PROMPTD_AXCL_SHA256 ??= ""

SRC_URI = "${PROMPTD_AXCL_URI};subdir=${BP}"
SRC_URI[sha256sum] = "${PROMPTD_AXCL_SHA256}"

COMPATIBLE_HOST = "(aarch64|x86_64).*-linux$"

do_configure[noexec] = "1"
do_compile[noexec] = "1"

# Only what promptd loads, in the folder where it looks. The package's other libraries are for video.
do_install() {
    for library in libaxcl_comm.so libaxcl_logger.so libaxcl_pcie_dma.so libaxcl_pcie_msg.so libaxcl_pkg.so \
        libaxcl_rt.so libaxcl_token.so libspdlog.so.1.14; do
        install -D -m 0755 "${S}/usr/lib/axcl/$library" "${D}${nonarch_libdir}/axcl/$library"
    done
    firmware=$(find "${S}" -type f -path '*/firmware/axcl/ax650_card.pac')
    [ -f "$firmware" ] || bbfatal "the package of PROMPTD_AXCL_URI has no firmware/axcl/ax650_card.pac"
    install -D -m 0644 "$firmware" "${D}${nonarch_base_libdir}/firmware/axcl/ax650_card.pac"
}

FILES:${PN} += "${nonarch_base_libdir}/firmware/axcl ${nonarch_libdir}/axcl"
# nooelint: oelint.vars.mispell.unknown
PRIVATE_LIBS = "libspdlog.so.1.14"

# They come linked, and are shipped as they came.
INHIBIT_PACKAGE_DEBUG_SPLIT = "1"
INHIBIT_PACKAGE_STRIP = "1"
# nooelint: oelint.vars.insaneskip
INSANE_SKIP:${PN} += "ldflags"

python () {
    if not d.getVar("PROMPTD_AXCL_URI"):
        raise bb.parse.SkipRecipe("set PROMPTD_AXCL_URI to a .deb of axclhost")
}

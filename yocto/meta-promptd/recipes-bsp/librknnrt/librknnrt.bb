# nooelint: oelint.file.underscores - the version is the builder's choice
SUMMARY = "Rockchip's library for its NPUs"
DESCRIPTION = "The librknnrt.so that the image's builder supplies. It needs a kernel with Rockchip's rknpu driver."
SECTION = "libs"
LICENSE = "CLOSED"

# It is proprietary, so the image's builder says where it is. See docs/guides/os-images.md.
PROMPTD_RKNNRT_URI ??= ""
PROMPTD_RKNNRT_SHA256 ??= ""

SRC_URI = "${PROMPTD_RKNNRT_URI};subdir=${BP}"
SRC_URI[sha256sum] = "${PROMPTD_RKNNRT_SHA256}"

COMPATIBLE_HOST = "aarch64.*-linux$"

do_configure[noexec] = "1"
do_compile[noexec] = "1"

do_install() {
    # A local file is unpacked with its whole path.
    library=$(find "${S}" -type f -name 'librknnrt*')
    [ -f "$library" ] || bbfatal "PROMPTD_RKNNRT_URI must name the one file librknnrt.so"
    install -D -m 0755 "$library" "${D}${libdir}/librknnrt.so"
}

# Its name has no version, which would put it in the -dev package.
SOLIBS = ".so"
FILES_SOLIBSDEV = ""

# It comes linked, and is shipped as it came.
INHIBIT_PACKAGE_DEBUG_SPLIT = "1"
INHIBIT_PACKAGE_STRIP = "1"
# nooelint: oelint.vars.insaneskip
INSANE_SKIP:${PN} += "ldflags"

python () {
    if not d.getVar("PROMPTD_RKNNRT_URI"):
        raise bb.parse.SkipRecipe("set PROMPTD_RKNNRT_URI to librknnrt.so")
}

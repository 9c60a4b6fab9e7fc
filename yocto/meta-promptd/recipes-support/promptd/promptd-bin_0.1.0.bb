SUMMARY = "Language-model daemon for RK3588 and AX8850 boards, as a static binary"
DESCRIPTION = "promptd from the .deb that its scripts/dist builds, so that the image's build needs no Rust."
SECTION = "misc"
LICENSE = "(Apache-2.0 | MIT) & LGPL-2.1-or-later"
LIC_FILES_CHKSUM = "file://usr/share/doc/promptd/copyright;md5=5bf489f3d09683ec5aa2e9d0ee88e0bd"

# The image's builder says where the package is. See docs/guides/os-images.md.
PROMPTD_DEB_URI ??= ""
PROMPTD_DEB_SHA256 ??= ""

SRC_URI = "${PROMPTD_DEB_URI};subdir=${BP}"
SRC_URI[sha256sum] = "${PROMPTD_DEB_SHA256}"

COMPATIBLE_HOST = "aarch64.*-linux$"

inherit bash-completion

do_configure[noexec] = "1"
do_compile[noexec] = "1"

do_install() {
    cp -R --preserve=mode ${S}/etc ${S}/usr ${S}/var ${D}
    rm -r ${D}${datadir}/fish ${D}${datadir}/lintian ${D}${datadir}/zsh
    # The licences of what is linked in must go with the binary, and not only with its -doc package.
    mv ${D}${docdir}/promptd/NOTICES.gz ${D}${docdir}/promptd/copyright ${D}${datadir}/promptd
}

require promptd.inc

FILES:${PN} += "${datadir}/promptd"
RCONFLICTS:${PN} += "promptd"

# The programs come linked and stripped.
INHIBIT_PACKAGE_DEBUG_SPLIT = "1"
INHIBIT_PACKAGE_STRIP = "1"

python () {
    if not d.getVar("PROMPTD_DEB_URI"):
        raise bb.parse.SkipRecipe("set PROMPTD_DEB_URI to a .deb of promptd")
}

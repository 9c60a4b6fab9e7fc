SUMMARY = "The speech synthesiser from which Piper voices get their phonemes"
DESCRIPTION = "espeak-ng from Debian 12's packages, which are those that promptd is tested with. meta-oe's espeak is another program."
SECTION = "multimedia"
LICENSE = "Apache-2.0 & BSD-3-Clause & GPL-3.0-or-later"
LIC_FILES_CHKSUM = "\
    file://usr/share/doc/espeak-ng/copyright;md5=d9a0cca255d7ca7c7541fecb87b48bef \
    file://usr/share/doc/libpcaudio0/copyright;md5=ee782b3317dbb3ce57af1d6df680258f \
    file://usr/share/doc/libsonic0/copyright;md5=b7474c056e7cc201ec6d6031facca4f7 \
"

# Its libpcaudio is linked with both.
DEPENDS = "alsa-lib pulseaudio"

DEBIAN_VERSION = "${PV}+dfsg-10+deb12u2"
# nooelint: oelint.vars.downloadfilename - each name has its own version
SRC_URI = "\
    ${DEBIAN_MIRROR}/main/e/espeak-ng/espeak-ng_${DEBIAN_VERSION}_arm64.deb;name=program;subdir=${BP} \
    ${DEBIAN_MIRROR}/main/e/espeak-ng/espeak-ng-data_${DEBIAN_VERSION}_arm64.deb;name=data;subdir=${BP} \
    ${DEBIAN_MIRROR}/main/e/espeak-ng/libespeak-ng1_${DEBIAN_VERSION}_arm64.deb;name=library;subdir=${BP} \
    ${DEBIAN_MIRROR}/main/p/pcaudiolib/libpcaudio0_1.2-2_arm64.deb;name=pcaudio;subdir=${BP} \
    ${DEBIAN_MIRROR}/main/s/sonic/libsonic0_0.2.0-12_arm64.deb;name=sonic;subdir=${BP} \
"
SRC_URI[program.sha256sum] = "a2d8d5677f4a0d54d76705f16abc8b4133e45001ab39a37b496812f684ef31ca"
SRC_URI[data.sha256sum] = "d0312b604c496d2418a15145cbe225dc34fcc8cc075bb737ed0fc65e0f88ea35"
SRC_URI[library.sha256sum] = "5f3d28e7b025c79bda18f5de2394a2722d611b1e3c45f0b52de51337789150a6"
SRC_URI[pcaudio.sha256sum] = "e729be424b80a6e335de5cad84515b735e9d4c83329a109e08246e6a572a3fd1"
SRC_URI[sonic.sha256sum] = "15987e29ab068f204178067df837a5b62025bc8927f308f6ae1bf27242473353"
# Where a release goes when its support has ended.
# nooelint: oelint.vars.bbvars.MIRRORS
MIRRORS:append = " ${DEBIAN_MIRROR} http://archive.debian.org/debian/pool"

COMPATIBLE_HOST = "aarch64.*-linux$"

# The library has the path of its data built in.
MULTIARCH_DIR = "${nonarch_libdir}/aarch64-linux-gnu"

do_configure[noexec] = "1"
do_compile[noexec] = "1"

# nooelint: oelint.task.nocopy - links and a folder
do_install() {
    install -D "${S}/usr/bin/espeak-ng" "${D}${bindir}/espeak-ng"
    install -d "${D}${libdir}" "${D}${MULTIARCH_DIR}"
    cp -P "${S}${MULTIARCH_DIR}"/*.so.* "${D}${libdir}"
    cp -R "${S}${MULTIARCH_DIR}/espeak-ng-data" "${D}${MULTIARCH_DIR}"
}

FILES:${PN} += "${MULTIARCH_DIR}"
RPROVIDES:${PN} += "espeak-ng"

# They come linked and stripped.
INHIBIT_PACKAGE_DEBUG_SPLIT = "1"
INHIBIT_PACKAGE_STRIP = "1"

SUMMARY = "Language-model daemon for RK3588 and AX8850 boards"
DESCRIPTION = "Keeps a language model loaded on the NPU or the CPU, and answers prompts over MQTT, D-Bus and HTTP."
SECTION = "misc"
LICENSE = "Apache-2.0 | MIT"
LIC_FILES_CHKSUM = "\
    file://LICENSE-APACHE;md5=3b83ef96387f14655fc854ddc3c6bd57 \
    file://LICENSE-MIT;md5=cdeccb9ecf1a664375fc6fcf71b26653 \
"

# The image's builder says where the source is. See docs/guides/os-images.md.
PROMPTD_GIT_URI ??= ""
PROMPTD_SRCREV ??= ""

SRC_URI = "${PROMPTD_GIT_URI}"
SRCREV = "${PROMPTD_SRCREV}"

require promptd-crates.inc

inherit cargo

# The C of ring is compiled there, and its debug information must not have the builder's paths.
CFLAGS += "-ffile-prefix-map=${CARGO_HOME}=${TARGET_DBGSRC_DIR}/cargo_home"

do_install:append() {
    ${S}/packaging/stage ${D}
}

require promptd.inc

python () {
    if not (d.getVar("PROMPTD_GIT_URI") and d.getVar("PROMPTD_SRCREV")):
        raise bb.parse.SkipRecipe("set PROMPTD_GIT_URI and PROMPTD_SRCREV to promptd's repository and commit")

    if "scarthgap" in d.getVar("LAYERSERIES_CORENAMES").split():
        if "scarthgap-rust-mixin" not in d.getVar("BBFILE_COLLECTIONS").split():
            raise bb.parse.SkipRecipe("scarthgap's Rust is too old; add meta-lts-mixins, branch scarthgap/rust")
        # Later releases work this out, and refuse to be told.
        d.setVar("S", "${WORKDIR}/git")
}

# Bakes a model into an image, with the drop-in that makes promptd serve it. The recipe gives SRC_URI and the model's
# licence. The model goes under /usr, so it is there on a read-only root and is replaced with the image.

# The GGUF file or Axera folder that SRC_URI brings.
PROMPTD_MODEL_FILE ??= "${BPN}.gguf"
# What requests call it.
PROMPTD_MODEL_NAME ??= "${BPN}"

# scarthgap has no UNPACKDIR.
S = "${@d.getVar('UNPACKDIR') or d.getVar('WORKDIR')}"

inherit allarch

do_configure[noexec] = "1"
do_compile[noexec] = "1"

# nooelint: oelint.task.nocopy - an Axera model is a folder
do_install() {
    install -d ${D}${datadir}/promptd/models ${D}${sysconfdir}/promptd/promptd.d
    cp -RL --no-preserve=mode "${S}/${PROMPTD_MODEL_FILE}" ${D}${datadir}/promptd/models/
    printf '[[model]]\nname = "%s"\npath = "%s"\n' \
        "${PROMPTD_MODEL_NAME}" "${datadir}/promptd/models/${PROMPTD_MODEL_FILE}" \
        > ${D}${sysconfdir}/promptd/promptd.d/50-${BPN}.toml
}

FILES:${PN} += "${datadir}/promptd/models"
CONFFILES:${PN} += "${sysconfdir}/promptd/promptd.d/50-${BPN}.toml"

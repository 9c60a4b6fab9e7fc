# Bakes a model of any kind into an image, with the drop-in that makes promptd serve it. The recipe gives SRC_URI and
# the model's licence. The model goes under /usr, so it is there on a read-only root and is replaced with the image.

# The GGUF file or its first shard, the voice's .onnx file, or the Axera folder that SRC_URI brings.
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
    models="${D}${datadir}/promptd/models"
    install -d "$models" "${D}${sysconfdir}/promptd/promptd.d"
    file=$(basename "${PROMPTD_MODEL_FILE}")
    cd "$(dirname "${S}/${PROMPTD_MODEL_FILE}")"
    [ -e "$file" ] || bbfatal "SRC_URI does not bring ${PROMPTD_MODEL_FILE}; set PROMPTD_MODEL_FILE to the model's file"

    stem=$(echo "$file" | sed -E 's/(-00001-of-[0-9]{5})?\.gguf$//')
    case $file in
        *-00001-of-*.gguf) set -- "$stem"-[0-9][0-9][0-9][0-9][0-9]-of-*.gguf ;;
        *.onnx)
            [ -e "$file.json" ] || bbfatal "a voice needs its configuration; add $file.json to SRC_URI"
            set -- "$file" "$file.json"
            ;;
        *) set -- "$file" ;;
    esac
    if [ -e "mmproj-$stem.gguf" ]; then
        set -- "$@" "mmproj-$stem.gguf"
    elif [ "$stem" != "$file" ]; then
        for projector in *mmproj*.gguf; do
            [ ! -e "$projector" ] || bbfatal "$file would be blind: promptd looks for mmproj-$stem.gguf, not $projector"
        done
    fi
    cp -RL --no-preserve=mode -- "$@" "$models"

    printf '[[model]]\nname = "%s"\npath = "%s"\n' "${PROMPTD_MODEL_NAME}" "${datadir}/promptd/models/$file" \
        > "${D}${sysconfdir}/promptd/promptd.d/50-${BPN}.toml"
}

FILES:${PN} += "${datadir}/promptd/models"
CONFFILES:${PN} += "${sysconfdir}/promptd/promptd.d/50-${BPN}.toml"
RDEPENDS:${PN} += "${@'espeak-ng' if d.getVar('PROMPTD_MODEL_FILE').endswith('.onnx') else ''}"

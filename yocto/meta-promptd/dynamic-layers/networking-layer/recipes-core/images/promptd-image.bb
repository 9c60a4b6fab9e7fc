SUMMARY = "A small image with promptd and a local Mosquitto broker"
DESCRIPTION = "An example to copy. Add a model's recipe to it, or pull a model on the board."
LICENSE = "MIT"

inherit core-image features_check

REQUIRED_DISTRO_FEATURES = "systemd"

# Or promptd-bin.
PROMPTD_PACKAGE ??= "promptd"

IMAGE_INSTALL += "${PROMPTD_PACKAGE} mosquitto mosquitto-clients"

# With no listener configured, Mosquitto takes anonymous clients from loopback alone.
promptd_enable_mqtt[doc] = "Connects promptd to the local broker"
promptd_enable_mqtt() {
    echo '[mqtt]' > ${IMAGE_ROOTFS}${sysconfdir}/promptd/promptd.d/10-mqtt.toml
}

ROOTFS_POSTPROCESS_COMMAND += "promptd_enable_mqtt"

# What the two recipes share. Each first installs the tree that packaging/stage makes.

inherit systemd useradd

SYSTEMD_SERVICE:${PN} = "promptd.service"

USERADD_PACKAGES = "${PN}"
GROUPADD_PARAM:${PN} = "--system promptd; --system render"
USERADD_PARAM:${PN} = "--system --gid promptd --groups render,video --home-dir ${localstatedir}/lib/promptd \
                       --no-create-home --shell ${base_sbindir}/nologin promptd"

# Installing these packages is what turns deep idle off, and the governors on.
PACKAGES =+ "${PN}-cpuidle ${PN}-governors"
SYSTEMD_PACKAGES += "${PN}-cpuidle ${PN}-governors"
SYSTEMD_SERVICE:${PN}-cpuidle = "promptd-cpuidle.service"
SYSTEMD_SERVICE:${PN}-governors = "promptd-governors.service"

FILES:${PN} += "${datadir}/dbus-1 ${nonarch_libdir}/sysusers.d"
CONFFILES:${PN} += "${sysconfdir}/promptd/promptd.toml"
# For Rockchip's library, which is loaded at run time.
RDEPENDS:${PN} += "libgcc libstdc++"
RRECOMMENDS:${PN} += "ca-certificates"

do_install:append() {
    chown promptd:promptd ${D}${localstatedir}/lib/promptd

    if ${@bb.utils.contains('DISTRO_FEATURES', 'systemd', 'false', 'true', d)}; then
        rm -r ${D}${nonarch_libdir}/systemd ${D}${nonarch_libdir}/sysusers.d ${D}${datadir}/dbus-1/system-services
    fi
    if ${@bb.utils.contains('DISTRO_FEATURES', 'usrmerge', 'false', 'true', d)}; then
        install -d ${D}${nonarch_base_libdir}
        mv ${D}${nonarch_libdir}/udev ${D}${nonarch_base_libdir}
        rmdir --ignore-fail-on-non-empty ${D}${nonarch_libdir}
    fi
}

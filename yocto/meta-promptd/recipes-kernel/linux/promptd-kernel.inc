# For a .bbappend of your kernel's recipe: require recipes-kernel/linux/promptd-kernel.inc
# In an included file, THISDIR is that file's own folder.
FILESEXTRAPATHS:prepend := "${THISDIR}/files:"

SRC_URI += "file://promptd.cfg"

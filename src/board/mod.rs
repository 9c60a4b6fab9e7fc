//! The machine: its profile, cores and memory. Every read of /proc and /sys is here, under the sysroot.

//! A name for this board that survives a restart, and differs between boards flashed from one image.

use ring::digest::{SHA256, digest};

use super::sysroot::{Sysroot, field};

const MAX_NAME_CHARS: usize = 32;
const HASH_BYTES: usize = 8;

/// The name goes into topics that users store, so the sources and their order must never change.
pub fn node_name(sysroot: &Sysroot) -> String {
    let from = |file, name| tidy(field(&sysroot.text(file)?, name)?.trim_start_matches("0x"));
    // A vendor's kernel reads the first from fuses. The boot loader sets the device tree's, and a factory can clone it.
    from("proc/cpuinfo", "Serial")
        .or_else(|| from("proc/ax_proc/uid", "ax_uid"))
        .or_else(|| tidy(&sysroot.device_tree("serial-number")?))
        .or_else(|| hashed_machine_id(sysroot))
        .or_else(|| tidy(&sysroot.text("proc/sys/kernel/hostname")?))
        .unwrap_or_else(|| "promptd".to_owned())
}

/// machine-id(5) asks that the id itself never be shown on a network.
fn hashed_machine_id(sysroot: &Sysroot) -> Option<String> {
    let id = sysroot.text("etc/machine-id").filter(|id| u128::from_str_radix(id, 16).is_ok_and(|id| id != 0))?;
    let hash = digest(&SHA256, format!("promptd:{id}").as_bytes());
    Some(hash.as_ref().iter().take(HASH_BYTES).map(|byte| format!("{byte:02x}")).collect())
}

/// A kernel that cannot read the serial number shows zeros.
fn tidy(text: &str) -> Option<String> {
    let name = text.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(MAX_NAME_CHARS);
    Some(name.collect::<String>().to_lowercase()).filter(|name| name.contains(|c| c != '0') && name != "fleet")
}

//! Keeps a static binary's look-ups of hosts, users and groups inside the glibc that it was linked with.
//!
//! glibc loads a module for each source that `nsswitch.conf` lists, such as `systemd` or `myhostname`. That module
//! brings in the system's own glibc beside the static one, which can crash.

use std::ffi::{CStr, c_char, c_int};

/// Since glibc 2.34, these two sources are built in.
const SOURCES: [(&CStr, &CStr); 3] = [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")];

/// Call it before any thread starts. A dynamic binary keeps the system's sources.
#[allow(unsafe_code, reason = "no crate binds this function of nss.h")]
pub fn avoid_modules() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    if cfg!(target_feature = "crt-static") {
        for (database, sources) in SOURCES {
            // SAFETY: both are C strings, and no other thread is looking anything up. With these names it can fail only
            // for lack of memory.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}

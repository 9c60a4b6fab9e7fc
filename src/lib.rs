//! promptd turns an RK3588 or AX8850 board into a language-model appliance.
//!
//! The product's interface is the binary, so the library exports only its entry point.
//! `docs/architecture.md` describes the crates and modules, and the order in which they may call each other.

mod api;
mod cli;
mod config;
mod doctor;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
#[cfg(target_env = "gnu")]
mod heap;
mod loader;
#[cfg(target_env = "gnu")]
mod nss;
mod scheduler;
mod transport;

/// Runs the command named by the process's arguments, or the kind of child process that this was started as.
pub fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    {
        heap::fix_threshold();
        nss::avoid_modules();
    }
    if promptd_npu_helper::is_requested() {
        return promptd_npu_helper::main();
    }
    promptd_engine::template_sandbox::init().unwrap_or_else(cli::main)
}

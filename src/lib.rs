//! promptd turns an RK3588 or AX8850 board into a language-model appliance.
//!
//! The product's interface is the binary, so the library exports only its entry point.
//! `docs/architecture.md` describes the modules and the order in which they may call each other.

mod api;
mod board;
mod chat;
mod cli;
mod config;
mod cpu;
mod decoder;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[cfg(target_env = "gnu")]
mod heap;
mod linear;
mod npu;
#[cfg(target_env = "gnu")]
mod nss;
mod service;
mod transport;

/// Runs the command named by the process's arguments, or the kind of child process that this was started as.
pub fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    {
        heap::fix_threshold();
        nss::avoid_modules();
    }
    if npu::helper::is_requested() {
        return npu::helper::main();
    }
    chat::template_sandbox::init().unwrap_or_else(cli::main)
}

/// The fixtures that unit tests share with the tests of the binary.
#[cfg(test)]
#[path = "../tests/support"]
pub mod support {
    pub mod axera;
    pub mod checkpoint;
    pub mod double;
    pub mod gguf;
    pub mod picture;
    pub mod released;
    pub mod scripted;
    pub mod seeded;
}

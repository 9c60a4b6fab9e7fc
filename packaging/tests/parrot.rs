//! `parrot FILE TEXT` writes a model that answers every prompt with `TEXT`, and is small enough for an emulated board.
#![allow(dead_code, clippy::unwrap_used, reason = "it borrows a little of the tests' fixtures")]

#[path = "../../tests/support/gguf.rs"]
mod gguf;
#[path = "../../tests/support/scripted.rs"]
mod scripted;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [file, text] = &arguments[..] else { anyhow::bail!("usage: parrot FILE TEXT") };
    scripted::Scripted::spells(text).write(file);
    Ok(())
}

//! `promptd manuals DIR`, hidden: writes the man pages and shell completions that a package installs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;

/// Where each shell looks, under `/usr/share` on Debian.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/vendor-completions"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Stands for /usr/share
    dir: PathBuf,
}

pub fn run(Args { dir }: Args, cli: &Command) -> anyhow::Result<()> {
    // The completion generators would offer hidden subcommands too.
    let public = Command::new("promptd")
        .version(env!("CARGO_PKG_VERSION"))
        .about(cli.get_about().cloned().unwrap_or_default())
        .args(cli.get_arguments())
        .subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()));
    write(public, &dir).with_context(|| format!("cannot write to {}", dir.display()))
}

fn write(mut command: Command, dir: &Path) -> io::Result<()> {
    let folder = |name| {
        let folder = dir.join(name);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
    for (shell, name) in COMPLETIONS {
        clap_complete::generate_to(shell, &mut command, "promptd", folder(name)?)?;
    }
    Ok(())
}

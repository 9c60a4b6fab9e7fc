//! The command line.

mod adopt;
mod ask;
mod bench;
mod check;
mod doctor;
mod drop_in;
mod embed;
mod eval;
mod image;
mod import;
mod input;
mod logging;
mod manuals;
mod model;
mod progress;
mod question;
mod reload;
mod report;
mod run;
mod say;
mod serve;
mod status;
mod store;
mod suggestions;
mod table;
mod tokenize;
mod top;
mod transcribe;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;

/// A language-model daemon for RK3588 and AX8850 boards.
#[derive(Parser)]
#[command(name = "promptd", version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

/// Options that every subcommand takes.
#[derive(clap::Args)]
struct Global {
    /// Configuration file [default: /etc/promptd/promptd.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve,
    /// Send a prompt to the daemon and print its answer
    Ask(ask::Args),
    /// Show the daemon's models, connections, memory and requests
    Status(status::Args),
    /// Watch what the daemon is doing
    Top(top::Args),
    /// Have the daemon read its configuration again, and wait for its models to load
    Reload,
    /// Download a model from Hugging Face into the store; with no model, list good ones
    Pull(store::PullArgs),
    /// List the models in the store
    List,
    /// Check the models in the store against their hashes
    Verify(store::VerifyArgs),
    /// Remove a model from the store
    Rm(store::RmArgs),
    /// Convert a Hugging Face folder to a GGUF file
    Import(import::Args),
    /// Validate the configuration
    Check(check::Args),
    /// Diagnose the board, and show where each byte of each model would go
    Doctor(doctor::Args),
    /// Measure a model's speed
    Bench(bench::Args),
    /// Print a model's perplexity on a text or on token ids
    Eval(eval::Args),
    /// Generate in this process; with no prompt, chat
    Run(run::Args),
    /// Print the words of an audio file, in this process
    Transcribe(transcribe::Args),
    /// Write a text's speech as a WAV file, in this process
    Say(say::Args),
    /// Print the vectors of texts, in this process
    Embed(embed::EmbedArgs),
    /// Sort texts by how well they answer a query, in this process
    Rerank(embed::RerankArgs),
    /// Print the token ids of standard input
    Tokenize(tokenize::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manuals(manuals::Args),
}

/// Runs the command named by the process's arguments.
///
/// The status is 0 on success, 1 on failure and 2 on a usage error.
pub fn main() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("promptd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(Cli { global, command }: Cli) -> anyhow::Result<()> {
    logging::init(matches!(command, Command::Serve));
    if matches!(command, Command::Pull(_)) && geteuid().is_root() {
        // Root pulls for the service's user, which must be able to read the result whatever root's own umask is.
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
    }
    match command {
        Command::Serve => serve::run(&global),
        Command::Ask(args) => ask::run(args, &global),
        Command::Status(args) => status::run(args, &global),
        Command::Top(args) => top::run(args, &global),
        Command::Reload => reload::run(&global),
        Command::Pull(args) => store::pull(args, &global),
        Command::List => store::list(&global),
        Command::Verify(args) => store::verify(args, &global),
        Command::Rm(args) => store::rm(args, &global),
        Command::Import(args) => import::run(args),
        Command::Bench(args) => bench::run(args, &global),
        Command::Eval(args) => eval::run(args, &global),
        Command::Check(args) => check::run(args, &global),
        Command::Doctor(args) => doctor::run(args, &global),
        Command::Run(args) => run::run(args, &global),
        Command::Transcribe(args) => transcribe::run(args, &global),
        Command::Say(args) => say::run(args, &global),
        Command::Embed(args) => embed::embed(args, &global),
        Command::Rerank(args) => embed::rerank(args, &global),
        Command::Tokenize(args) => tokenize::run(args, &global),
        Command::Manuals(args) => manuals::run(args, &Cli::command()),
    }
}

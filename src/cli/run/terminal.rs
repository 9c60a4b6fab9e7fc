//! A chat at a terminal: line editing, a history that is never saved, and a few commands.

use std::io::{self, IsTerminal, Write};

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use tracing::error;

use super::conversation::Conversation;
use crate::api::check_text_size;

const HELP: &str = "\
/clear   forget the conversation so far
/bye     leave, as Ctrl-D does
/help    show this
Up and Down bring back earlier lines, and Ctrl-R searches them. Ctrl-C stops an answer, or drops the line.";

pub fn chat(conversation: &mut Conversation) -> anyhow::Result<()> {
    // The editor draws on stdout, which a redirection wants only for the answers.
    let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
    let mut editor = DefaultEditor::with_config(Config::builder().auto_add_history(true).behavior(behavior).build())?;
    let tell = |text: &str| writeln!(io::stderr(), "{text}");
    tell("Type a message, or /help.")?;
    loop {
        let line = match editor.readline("> ") {
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Interrupted) => {
                tell("To leave, type /bye or Ctrl-D.")?;
                continue;
            }
            line => line?,
        };
        match line.trim() {
            "" => {}
            "/bye" | "/exit" | "/quit" => return Ok(()),
            "/help" | "/?" => tell(HELP)?,
            "/clear" => conversation.history.clear(),
            word if is_command(word) => tell(&format!("There is no command {word}; /help lists them."))?,
            text => {
                match check_text_size(text.len()).map_err(Into::into).and_then(|()| conversation.say(text.into())) {
                    Err(refusal) if !refusal.is::<io::Error>() => error!("{refusal}"),
                    outcome => outcome?,
                }
            }
        }
    }
}

/// A path or a sentence may start with a slash too.
fn is_command(line: &str) -> bool {
    line.strip_prefix('/').is_some_and(|word| word.chars().all(char::is_alphabetic))
}

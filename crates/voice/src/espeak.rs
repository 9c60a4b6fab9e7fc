//! Text to IPA phonemes by `espeak-ng`, a separate program that gets the text only on its standard input.
//!
//! It drops punctuation, which a voice needs for its intonation. So each clause is a line of its own between two
//! separators, and its mark is put back afterwards.

use std::io::{self, ErrorKind, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use promptd_util::CancelToken;

use crate::SpeakError;

const PROGRAM: &str = "espeak-ng";
/// Phonemes in espeak-ng's own notation, which no text can hold.
const SEPARATOR: &str = "[[ptk]]";
/// It takes some 20 ms, but may have to come from an SD card.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const CANCEL_POLL: Duration = Duration::from_millis(10);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum EspeakError {
    #[error("a voice needs the program {PROGRAM}, which is not installed; install it and run `promptd reload`")]
    Missing,
    #[error("{PROGRAM} cannot be run: {0}")]
    Io(io::Error),
    #[error("{PROGRAM} failed ({status}); `{PROGRAM} --voices` must list {language}")]
    Failed { status: std::process::ExitStatus, language: String },
    #[error("{PROGRAM} did not answer in {} s", TIME_LIMIT.as_secs())]
    Stuck,
    #[error("{PROGRAM} did not write phonemes for each clause")]
    Garbled,
}

/// Words that a mark of punctuation may end.
#[derive(Debug, PartialEq)]
struct Clause<'a> {
    text: &'a str,
    mark: Option<char>,
}

/// `text` is one sentence, with no control characters.
pub fn phonemize(language: &str, text: &str, cancel: &CancelToken) -> Result<String, SpeakError> {
    // Two brackets would begin phonemes.
    let text = text.replace('[', "(").replace(']', ")");
    let clauses = clauses(&text);
    if clauses.is_empty() {
        return Ok(String::new());
    }
    let input = String::from_iter(clauses.iter().map(|clause| format!("{SEPARATOR}\n{}\n", clause.text)));
    let output = run(language, &input, cancel)?;

    let lines = Vec::from_iter(output.lines().map(str::trim));
    let (separator, rest) = lines.split_first().ok_or(EspeakError::Garbled)?;
    let spoken = Vec::from_iter(rest.split(|line| line == separator));
    if spoken.len() != clauses.len() {
        return Err(EspeakError::Garbled.into());
    }
    let marked = |(lines, clause): (&&[&str], &Clause<'_>)| {
        let mut phonemes = without_language_flags(lines.join(" ").trim());
        phonemes.extend(clause.mark);
        phonemes
    };
    Ok(Vec::from_iter(spoken.iter().zip(&clauses).map(marked)).join(" "))
}

/// A mark within a word, as in 3,5 or 10:30, ends none. Nor does a full stop before the end, which is an abbreviation's.
fn clauses(text: &str) -> Vec<Clause<'_>> {
    let mut clauses = Vec::new();
    let mut start = 0;
    for (at, letter) in text.char_indices().filter(|(at, _)| *at > 0) {
        let end = at + letter.len_utf8();
        let after = text[end..].trim_start_matches(crate::sentences::is_closer);
        let ends_clause = match letter {
            _ if at < start => false,
            '.' => after.trim().is_empty(),
            _ => !letter.is_ascii() || after.is_empty() || after.starts_with(' '),
        };
        if let Some(mark) = mark_of(letter).filter(|_| ends_clause) {
            clauses.push(Clause { text: text[start..end].trim(), mark: Some(mark) });
            start = text.len() - after.len();
        }
    }
    clauses.extend(Some(Clause { text: text[start..].trim(), mark: None }).filter(|last| !last.text.is_empty()));
    clauses
}

/// Voices know only these, whatever their script.
fn mark_of(letter: char) -> Option<char> {
    Some(match letter {
        ',' | '，' | '、' | '،' | '—' => ',',
        ';' | '；' | '؛' => ';',
        ':' | '：' => ':',
        '.' | '。' | '…' | '।' | '۔' => '.',
        '?' | '？' | '؟' => '?',
        '!' | '！' => '!',
        _ => return None,
    })
}

/// A foreign word comes between two flags such as `(en)`.
fn without_language_flags(phonemes: &str) -> String {
    phonemes.split('(').map(|piece| piece.split_once(')').map_or(piece, |(_, rest)| rest)).collect()
}

fn run(language: &str, input: &str, cancel: &CancelToken) -> Result<String, SpeakError> {
    let mut command = Command::new(PROGRAM);
    command.args(["-q", "--ipa", "-b", "1", "-v", language]).env_clear();
    command.envs(["PATH", "ESPEAK_DATA_PATH"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
    // Even when it is quiet it looks for a sound server, and would start one.
    command.env("PULSE_SERVER", "unix:/dev/null");
    // Its complaints could quote the text.
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.map_err(|error| match error.kind() {
        ErrorKind::NotFound => EspeakError::Missing,
        _ => EspeakError::Io(error),
    })?;
    let output = exchange(&mut child, input, cancel);
    if output.is_err() {
        let _ = child.kill();
    }
    let status = child.wait().map_err(EspeakError::Io)?;
    let output = output?;
    if !status.success() {
        return Err(EspeakError::Failed { status, language: language.to_owned() }.into());
    }
    Ok(String::from_utf8_lossy(&output).into_owned())
}

/// Waits until the child has closed its output. A thread does the I/O, so that this can give up.
fn exchange(child: &mut Child, input: &str, cancel: &CancelToken) -> Result<Vec<u8>, SpeakError> {
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    let input = input.to_owned();
    let (sender, answer) = mpsc::channel();
    let talk = move || {
        // If it has left already, its status says why.
        let _ = stdin.write_all(input.as_bytes());
        drop(stdin);
        let mut output = Vec::new();
        sender.send(stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).map(|_| output))
    };
    thread::Builder::new().name("espeak".into()).spawn(talk).map_err(EspeakError::Io)?;
    let start = Instant::now();
    loop {
        match answer.recv_timeout(CANCEL_POLL) {
            Ok(output) => return Ok(output.map_err(EspeakError::Io)?),
            Err(_) if cancel.is_cancelled() => return Err(SpeakError::Cancelled),
            Err(RecvTimeoutError::Timeout) if start.elapsed() < TIME_LIMIT => cancel.step(),
            Err(_) => return Err(EspeakError::Stuck.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phonemes(language: &str, text: &str) -> String {
        phonemize(language, text, &CancelToken::default()).unwrap()
    }

    #[test]
    fn each_clause_gets_its_mark_back_and_a_mark_inside_a_word_ends_none() {
        assert_eq!(phonemes("en-us", "Yes, Dr. No: is it?"), "jˈɛs, dˈɑːktɚ nˈoʊ: ɪz ˈɪt?");
        assert_eq!(phonemes("en-us", "He said \"no.\""), "hiː sˈɛd nˈoʊ.");
        assert!(!phonemes("en-us", "It is 1,000.5 at 10:30").contains([',', '.', ':']));
        assert!(!phonemes("fr", "Le weekend.").contains(['(', ')']));
    }

    #[test]
    fn text_is_never_an_option_nor_espeaks_own_notation() {
        assert_eq!(phonemes("en-us", "--version"), phonemes("en-us", "version"));
        assert_eq!(phonemes("en-us", &format!("a, {SEPARATOR}, b")), phonemes("en-us", "a, ((ptk)), b"));
        assert_ne!(phonemes("en-us", "[[h@l'oU]]"), phonemes("en-us", "hello"));
    }

    #[test]
    fn a_language_that_it_lacks_is_named() {
        let error = phonemize("zzz", "Hi", &CancelToken::default()).unwrap_err().to_string();
        assert!(error.ends_with("must list zzz"), "{error}");
    }
}

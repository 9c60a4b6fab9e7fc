//! Jinja as transformers sets it up, with limits, since a template arrives in a downloaded file.

use std::error::Error as _;
use std::io;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value, context};
use regex_automata::meta::Regex;
use serde::{Deserialize, Serialize};

use super::{RenderError, python};

/// For one rendering. A unit pays for an instruction or for 64 bytes, so this bounds memory as well as time.
pub const FUEL: u64 = 4_000_000;
pub const MAX_OUTPUT_BYTES: usize = 8 << 20;
/// In minijinja's units, of which a macro call takes several. It keeps within a thread's default stack.
const MAX_RECURSION: usize = 250;
/// The most names and operators in one tag, and the most `elif` tags. minijinja recurses once for each, with no limit.
const MAX_CHAIN: usize = 512;

const NAME: &str = "template";

#[derive(Serialize, Deserialize)]
pub struct Source {
    pub text: String,
    pub globals: Vec<(String, String)>,
}

/// What one rendering is given.
#[derive(Default, Serialize, Deserialize)]
pub struct Variables {
    pub messages: Vec<serde_json::Value>,
    pub tools: Option<Vec<serde_json::Value>>,
    pub think: bool,
    /// Stands in for today's, in whatever format.
    pub date: Option<String>,
}

pub struct Program(Environment<'static>);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

impl Program {
    pub fn new(source: &Source) -> Result<Self, Error> {
        let mut env = Environment::new();
        env.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        env.set_auto_escape_callback(|_| AutoEscape::None);
        env.set_debug(false);
        env.set_fuel(Some(FUEL));
        env.set_recursion_limit(MAX_RECURSION);

        env.set_formatter(|out, state, value| Ok(out.write_str(&python::string(state, value)?)?));
        env.set_unknown_method_callback(method);
        env.add_filter("tojson", python::tojson);
        env.add_filter("string", python::string);
        env.add_filter("trim", trim);
        env.add_filter("from_json", from_json);
        env.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        env.add_test("sequence", is_sequence);
        env.add_function("raise_exception", raise_exception);
        for (name, text) in &source.globals {
            env.add_global(name.clone(), text.clone());
        }
        let source = standard(&source.text);
        check_chains(&source)?;
        env.add_template_owned(NAME, source)?;
        Ok(Self(env))
    }

    pub fn render(&self, Variables { messages, tools, think, date }: Variables) -> Result<String, RenderError> {
        let variables = context! {
            messages => python::loads(messages.into()), tools => python::loads(tools.into()), documents => (),
            add_generation_prompt => true, enable_thinking => think, strftime_now => strftime_now(date),
        };
        let mut output = Capped(Vec::new());
        match self.0.get_template(NAME).and_then(|template| template.render_captured_to(variables, &mut output)) {
            Ok(_) => Ok(String::from_utf8_lossy(&output.0).into_owned()),
            Err(error) => Err(classify(error)),
        }
    }
}

/// Jinja2 reads every kind of line end as `\n`. The `generation` block of transformers only renders its body in a
/// scope of its own, as `with` does.
fn standard(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tags = Regex::new(r"(?-u)\{%[-+]?\s*(?:end)?generation\s*[-+]?%\}").expect("the pattern is valid");
    let mut standard = String::new();
    let mut done = 0;
    for tag in tags.find_iter(&source) {
        standard += &source[done..tag.start()];
        standard += &source[tag.range()].replace("generation", "with");
        done = tag.end();
    }
    standard + &source[done..]
}

/// A mistake in the syntax is left for the parser, which stops there too.
fn check_chains(source: &str) -> Result<(), Error> {
    let (mut in_tag, mut branches) = (0, 0);
    for (token, span) in tokenize(source, false, SyntaxConfig::default()).map_while(Result::ok) {
        match token {
            Token::VariableEnd | Token::BlockEnd => in_tag = 0,
            Token::Ident("elif") => branches += 1,
            // A table of constants may be long, and is flat.
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) | Token::Comma | Token::Colon => {}
            _ => in_tag += 1,
        }
        if in_tag.max(branches) > MAX_CHAIN {
            let what = if in_tag > branches { "names and operators in one tag" } else { "elif tags" };
            let why = format!("more than {MAX_CHAIN} {what}, at line {}", span.start_line);
            return Err(Error::new(ErrorKind::SyntaxError, why));
        }
    }
    Ok(())
}

fn classify(error: Error) -> RenderError {
    if let Some(Raised(why)) =
        std::iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| cause.downcast_ref())
    {
        return RenderError::Raised(why.clone());
    }
    match error.kind() {
        ErrorKind::OutOfFuel | ErrorKind::WriteFailure => RenderError::TooLarge,
        kind => RenderError::Failed {
            summary: format!("line {}: {kind}", error.line().unwrap_or(1)),
            details: error.to_string(),
        },
    }
}

struct Capped(Vec<u8>);

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), name, arguments) {
        (Some(text), "strip", []) => Ok(text.trim_matches(python::is_space).into()),
        (Some(text), "lstrip", []) => Ok(text.trim_start_matches(python::is_space).into()),
        (Some(text), "rstrip", []) => Ok(text.trim_end_matches(python::is_space).into()),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, name, arguments),
    }
}

fn trim(state: &State, value: &Value, characters: Option<&str>) -> Result<String, Error> {
    let goes = |character| characters.map_or(python::is_space(character), |characters| characters.contains(character));
    Ok(python::string(state, value)?.trim_matches(goes).to_owned())
}

/// To Jinja2, anything with a length and items.
fn is_sequence(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Seq | String | Map | Undefined) || (value.kind() == Iterable && value.len().is_some())
}

fn from_json(text: &str) -> Result<Value, Error> {
    serde_json::from_str(text).map(python::loads).map_err(invalid)
}

fn raise_exception(why: String) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(why)))
}

/// The function of that name, or one that gives `instead` for any format.
fn strftime_now(instead: Option<String>) -> Value {
    Value::from_function(move |format: &str| match &instead {
        Some(text) => Ok(text.clone()),
        None => jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(invalid),
    })
}

fn invalid(error: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, error.to_string())
}

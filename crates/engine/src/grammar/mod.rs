//! Grammars for constrained decoding (structured output), compiled and matched by llguidance.
//!
//! Each comes in two forms. The strict one is the schema. The relaxed one holds only its syntax, and so shows what the
//! model would write if no value had a limit.

mod formats;
mod matcher;
mod prepare;
mod relax;
pub mod schema;
mod validate;
mod vocabulary;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{InferenceCapabilities, TokEnv};
use llguidance::{Matcher, ParserFactory};
use promptd_tokenizer::Tokenizer;
use promptd_util::lock;
use twox_hash::XxHash3_128;

pub use self::matcher::GrammarMatcher;
pub use self::prepare::Prepared;
pub use self::relax::{LIMITS, relax};
pub use self::schema::Flaw;
pub use self::validate::Validator;
use self::vocabulary::Vocabulary;

/// An assistant sends the same few sets of tools all day.
const KEPT_GRAMMARS: usize = 4;
/// Of the verdicts on single tools.
const KEPT_VERDICTS: usize = 1024;
/// How many tokens a grammar may force before the model has its first choice.
const MAX_OPENING_TOKENS: usize = 2048;
/// The libraries recurse once for each property of an object and each link in a chain of `$ref`. This holds the
/// longest that fits in a schema, and only the pages that are used cost memory.
const DEEP_STACK_BYTES: usize = 64 << 20;

/// Compiles grammars for one tokenizer.
pub struct Compiler {
    tokenizer: Arc<Tokenizer>,
    /// Built on first use, since it costs tens of megabytes that plain chat does not need.
    vocabulary: OnceLock<Arc<Vocabulary>>,
    /// With their sources, the latest last.
    recent: Mutex<Vec<(Source, Grammar)>>,
    /// Whether the source with each hash compiles.
    verdicts: Mutex<HashMap<u128, bool>>,
}

/// A grammar or a part of one, in llguidance's dialect of Lark.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Source {
    pub strict: String,
    /// Allows all that `strict` does.
    pub relaxed: String,
}

impl Source {
    /// For what has no limit to relax.
    pub fn same(text: String) -> Self {
        Self { strict: text.clone(), relaxed: text }
    }

    pub fn map(&self, write: impl Fn(&str) -> String) -> Self {
        Self { strict: write(&self.strict), relaxed: write(&self.relaxed) }
    }
}

#[derive(Clone)]
pub struct Grammar {
    relaxed: Matcher,
    /// Unless it is the same.
    strict: Option<Matcher>,
    vocabulary: Arc<Vocabulary>,
}

impl Compiler {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        Self { tokenizer, vocabulary: OnceLock::new(), recent: Mutex::default(), verdicts: Mutex::default() }
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Keeps only the verdict, and so displaces no grammar.
    pub fn accepts(&self, source: &Source) -> bool {
        let mut verdicts = lock(&self.verdicts);
        if verdicts.len() == KEPT_VERDICTS {
            verdicts.clear();
        }
        *verdicts.entry(XxHash3_128::oneshot(source.strict.as_bytes())).or_insert_with(|| self.build(source).is_ok())
    }

    fn build(&self, source: &Source) -> Result<Grammar, Flaw> {
        let vocabulary = self.vocabulary.get_or_init(|| Arc::new(Vocabulary::new(&self.tokenizer)));
        on_deep_stack(|| Grammar::new(vocabulary, source))?
    }

    pub fn compile(&self, source: Source) -> Result<Grammar, Flaw> {
        let mut recent = lock(&self.recent);
        let grammar = match recent.iter().position(|(known, _)| *known == source) {
            Some(index) => recent.remove(index).1,
            None => self.build(&source)?,
        };
        if recent.len() == KEPT_GRAMMARS {
            recent.remove(0);
        }
        recent.push((source, grammar.clone()));
        Ok(grammar)
    }
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Flaw> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("grammar".into()).stack_size(DEEP_STACK_BYTES);
        let thread = thread.spawn_scoped(scope, work).map_err(Flaw::from_library)?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

impl Grammar {
    fn new(vocabulary: &Arc<Vocabulary>, source: &Source) -> Result<Self, Flaw> {
        let tokens: TokEnv = vocabulary.clone();
        // Slices would make the slowest masks quicker, for more than twice the memory.
        let mut factory =
            ParserFactory::new(&tokens, InferenceCapabilities::default(), &[]).map_err(Flaw::from_library)?;
        factory.quiet().limits_mut().verbose_errors = false;
        let compile = |source: &str| {
            let parser =
                factory.create_parser(TopLevelGrammar::from_lark(source.into())).map_err(Flaw::from_library)?;
            Ok(Matcher::new(Ok(parser)))
        };
        let exact = Self { relaxed: compile(&source.strict)?, strict: None, vocabulary: vocabulary.clone() };
        exact.check_opening()?;
        if source.relaxed == source.strict {
            return Ok(exact);
        }
        Ok(Self { relaxed: compile(&source.relaxed)?, strict: Some(exact.relaxed), vocabulary: exact.vocabulary })
    }

    /// A schema that requires itself compiles, and fails only here.
    fn check_opening(&self) -> Result<(), Flaw> {
        let mut matcher = self.start();
        for _ in 0..=MAX_OPENING_TOKENS {
            match matcher.forced() {
                Some(token) => matcher.push(token).map_err(|_| Flaw::Endless)?,
                None => return matcher.well_formed().map(drop).map_err(|_| Flaw::Endless),
            }
        }
        Err(Flaw::Endless)
    }

    pub fn start(&self) -> GrammarMatcher {
        // A plain clone would share the lexer, whose states would pile up from one reply to the next.
        GrammarMatcher::new(
            self.relaxed.deep_clone(),
            self.strict.as_ref().map(Matcher::deep_clone),
            self.vocabulary.clone(),
        )
    }
}

//! Grammars for constrained decoding (structured output), compiled and matched by llguidance.
//!
//! Each comes in two forms. The strict one is the schema. The relaxed one holds only its syntax, and so shows what the
//! model would write if no value had a limit.

mod matcher;
mod relax;
pub mod schema;
mod vocabulary;

use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{InferenceCapabilities, TokEnv};
use llguidance::{Matcher, ParserFactory};
use promptd_tokenizer::Tokenizer;
use promptd_util::lock;

pub use self::matcher::GrammarMatcher;
pub use self::relax::{LIMITS, relax};
pub use self::schema::Flaw;
use self::vocabulary::Vocabulary;

/// An assistant sends the same few sets of tools all day.
const KEPT_GRAMMARS: usize = 4;
/// How many tokens a grammar may force before the model has its first choice.
const MAX_OPENING_TOKENS: usize = 2048;
/// The library recurses once for each property of an object and each link in a chain of `$ref`. This holds the
/// longest that fits in a schema, and only the pages that are used cost memory.
const COMPILER_STACK_BYTES: usize = 64 << 20;

/// Compiles grammars for one tokenizer.
pub struct Compiler {
    tokenizer: Arc<Tokenizer>,
    /// Built on first use, since it costs tens of megabytes that plain chat does not need.
    vocabulary: OnceLock<Arc<Vocabulary>>,
    /// With their sources, the latest last.
    recent: Mutex<Vec<(Source, Grammar)>>,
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
        Self { tokenizer, vocabulary: OnceLock::new(), recent: Mutex::default() }
    }

    pub fn compile(&self, source: Source) -> Result<Grammar, Flaw> {
        let mut recent = lock(&self.recent);
        let grammar = match recent.iter().position(|(known, _)| *known == source) {
            Some(index) => recent.remove(index).1,
            None => {
                let vocabulary = self.vocabulary.get_or_init(|| Arc::new(Vocabulary::new(&self.tokenizer)));
                thread::scope(|scope| {
                    let thread = thread::Builder::new().name("grammar".into()).stack_size(COMPILER_STACK_BYTES);
                    let thread = thread.spawn_scoped(scope, || Grammar::new(vocabulary, &source));
                    thread.map_err(Flaw::from_library)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })?
            }
        };
        if recent.len() == KEPT_GRAMMARS {
            recent.remove(0);
        }
        recent.push((source, grammar.clone()));
        Ok(grammar)
    }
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

//! A strict reader of TOML files, for the configuration and for board profiles.
//!
//! It reports all of a file's problems at once, each with its line and, for a typo, the nearest valid word.

mod document;
mod error;
mod table;
pub mod value;

pub use self::document::{Document, Entries, MAX_FILE_BYTES, Node, Value, read_text};
pub use self::error::{ConfigError, Located, Origin, Problem};
pub use self::table::Table;

//! Isolates callers in the prefix cache, against a timing side channel: who may reuse how much of a cached prompt.
//!
//! The count of cached tokens, and the time that they save, tell a caller how far a guess matches. So another caller's
//! conversation is never reused, and a system text only in whole blocks, which cannot be guessed a token at a time.

use ring::digest::{SHA256, digest};

use crate::Caller;

/// The tokens that callers share or do not share together.
pub const BLOCK: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// A hash, since the name of a session may be a secret and this is saved to the disk.
    pub caller: [u8; 32],
    /// How many of the prompt's first tokens are system text and tools.
    pub preamble: usize,
}

impl Scope {
    pub fn new(caller: &Caller, preamble: usize) -> Self {
        let name = match caller {
            Caller::InProcess => "process".to_owned(),
            Caller::User(uid) => format!("user {uid}"),
            Caller::Connection(name) => format!("connection {name}"),
            Caller::Session(name) => format!("session {name}"),
            Caller::ReplyTopic(topic) => format!("topic {topic}"),
            Caller::Peer(address) => format!("peer {address}"),
        };
        let caller = digest(&SHA256, name.as_bytes()).as_ref().try_into().expect("SHA-256 has 32 bytes");
        Self { caller, preamble }
    }
}

/// Tokens, and whose they are.
#[derive(Clone, Copy)]
pub struct Scoped<'a> {
    pub ids: &'a [u32],
    pub scope: Scope,
}

impl Scoped<'_> {
    /// The length of the prefix that the two have in common, as far as either may learn that of the other.
    pub fn shared(self, other: Scoped<'_>) -> usize {
        if self.scope.caller == other.scope.caller {
            return shared(self.ids, other.ids);
        }
        let public = self.scope.preamble.min(other.scope.preamble).min(self.ids.len());
        shared(&self.ids[..public], other.ids) / BLOCK * BLOCK
    }

    pub fn prefix(self, len: usize) -> Self {
        Self { ids: &self.ids[..len.min(self.ids.len())], ..self }
    }
}

/// The length of the prefix that the two have in common.
pub fn shared(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

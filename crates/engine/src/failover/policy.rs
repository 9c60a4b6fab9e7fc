//! What becomes of a request that a primary did not answer.

/// Why the primary did not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// It works, but cannot take this request, as when the prompt is too long for it.
    Declined,
    /// It is out of service, or failed and said so. All that it gave before is good.
    Clean,
    /// It was caught computing wrongly, and nobody knows since when.
    Corrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The fallback model answers from the start.
    Restart,
    /// The fallback model goes on from the text that was sent.
    Continue,
    /// The request ends with this error.
    Refusal,
    Incomplete,
    Unavailable,
}

/// `has_sent` is whether the caller has been given any of the answer, which cannot be taken back.
pub fn decide(setback: Setback, has_sent: bool, has_fallback: bool) -> Next {
    match (setback, has_sent, has_fallback) {
        (Setback::Corrupt, true, _) => Next::Incomplete,
        (Setback::Declined, _, false) => Next::Refusal,
        (_, _, false) => Next::Unavailable,
        (_, true, true) => Next::Continue,
        (_, false, true) => Next::Restart,
    }
}

#[cfg(test)]
mod tests {
    use super::Next::*;
    use super::*;

    #[test]
    fn text_that_was_sent_is_continued_only_if_it_can_be_trusted() {
        // With nothing sent and with some, then the same with no fallback.
        let outcomes =
            |setback| [(false, true), (true, true), (false, false), (true, false)].map(|(s, f)| decide(setback, s, f));
        assert_eq!(outcomes(Setback::Clean), [Restart, Continue, Unavailable, Unavailable]);
        assert_eq!(outcomes(Setback::Corrupt), [Restart, Incomplete, Unavailable, Incomplete]);
        assert_eq!(
            [true, false].map(|has_fallback| decide(Setback::Declined, false, has_fallback)),
            [Restart, Refusal]
        );
    }
}

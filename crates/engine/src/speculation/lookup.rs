//! N-gram prompt lookup: drafts the next tokens from what followed the same ones earlier in the prompt or the reply.

/// A match of this many tokens earns a draft of one, and each further token one more.
const LEAST_MATCH: usize = 2;
const MAX_PENALTY: usize = 6;
/// A longer match would earn no more.
const LONGEST_MATCH: usize = 16;
/// A reply that copies a text often changes a word. So a match may reach across one edit, of up to this many tokens on
/// each side, if at least [`LEAST_BEFORE_EDIT`] match before it.
const MAX_EDIT: usize = 2;
const LEAST_BEFORE_EDIT: usize = 3;

pub struct Lookup {
    /// How much longer than the least a match must be. It rises with misses, so that free text stops paying for them.
    penalty: usize,
}

impl Lookup {
    pub fn new() -> Self {
        Self { penalty: 1 }
    }

    /// Up to `most` tokens that may follow `text`.
    pub fn draft<'a>(&self, text: &'a [u32], most: usize) -> &'a [u32] {
        let (length, end) = (1..text.len()).map(|end| (matched(&text[..end], text), end)).max().unwrap_or_default();
        let earned = (length + 1).saturating_sub(LEAST_MATCH + self.penalty);
        &text[end..text.len().min(end + earned.min(most))]
    }

    /// Hears how many of its last drafted tokens were `accepted`.
    pub fn learn(&mut self, accepted: usize) {
        self.penalty =
            if accepted == 0 { MAX_PENALTY.min(self.penalty + 1) } else { self.penalty.saturating_sub(accepted) };
    }
}

/// How many tokens match at the ends of the two, not counting those of an edit.
fn matched(source: &[u32], text: &[u32]) -> usize {
    let run = |skip_source: usize, skip_text: usize| {
        let pairs = source.iter().rev().skip(skip_source).zip(text.iter().rev().skip(skip_text));
        pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count()
    };
    let after = run(0, 0);
    // With no match after it, an edit's length is unknown. One token for another is the likeliest.
    let edit = if after == 0 { 1..=1 } else { 0..=MAX_EDIT };
    let edits = edit.clone().flat_map(|old| edit.clone().map(move |new| (old, new)));
    let before = edits.map(|(old, new)| run(after + old, after + new)).filter(|&run| run >= LEAST_BEFORE_EDIT).max();
    after + before.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(lookup: &Lookup, text: &str) -> String {
        let text: Vec<u32> = text.bytes().map(u32::from).collect();
        lookup.draft(&text, 7).iter().map(|&id| char::from(id as u8)).collect()
    }

    #[test]
    fn a_longer_match_earns_a_longer_draft_and_the_latest_of_equals_wins() {
        let cases = [
            ("", ""),
            ("abcdefgh ab", ""),
            ("abcdefgh abc", "d"),
            ("abcdefgh abcde", "fgh"),
            ("abc1 abc2 -abc", "2"),
            ("xabc12 abc3 xabc", "12"),
            ("the quick brown fox jumps; the quick brown", " fox ju"),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(draft(&Lookup::new(), text), expected, "{text}"));
    }

    #[test]
    fn a_copy_is_followed_across_one_short_edit() {
        let cases = [
            ("abcdefghij abcdX", "fg"),
            ("abcdefghij abcdXe", "fgh"),
            ("abcdefghij abcdf", "ghi"),
            ("abcdefghij abcdXYg", "hij"),
            ("abcdefghij abcdXYZg", ""),
            ("abcdefghij abXd", ""),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(draft(&Lookup::new(), text), expected, "{text}"));
    }

    #[test]
    fn misses_make_it_back_off_and_hits_bring_it_back() {
        let mut lookup = Lookup::new();
        (0..20).for_each(|_| lookup.learn(0));
        assert_eq!([draft(&lookup, "abcdefghij abcdefg"), draft(&lookup, "abcdefghij abcdefgh")], ["", "i"]);
        lookup.learn(7);
        assert_eq!(draft(&lookup, "abcdefgh ab"), "c");
    }
}

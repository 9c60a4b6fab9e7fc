//! Joins the bytes of tokens into whole characters.

#[derive(Default)]
pub struct Utf8 {
    /// The start of a character.
    held: Vec<u8>,
}

impl Utf8 {
    /// Appends the characters that `bytes` complete, with U+FFFD for bytes that can be no part of one.
    pub fn push(&mut self, bytes: &[u8], out: &mut String) {
        self.held.extend_from_slice(bytes);
        let last = self.held.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let ready = self.held.len() - if unfinished { last.len() } else { 0 };
        out.push_str(&String::from_utf8_lossy(&self.held[..ready]));
        self.held.drain(..ready);
    }
}

//! The two hashes that Hugging Face lists: SHA-256 for a file in Git LFS, and else the Git blob id.

use std::io::{self, Read};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

pub(super) const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub(super) struct Checksum(Context);

impl Checksum {
    pub fn sha256() -> Self {
        Self(Context::new(&SHA256))
    }

    /// For a file of `size` bytes, of the kind that `hash` is. `None` if that is neither.
    pub fn like(hash: &str, size: u64) -> Option<Self> {
        match hash.len() {
            _ if !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => None,
            64 => Some(Self::sha256()),
            40 => {
                let mut blob = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
                blob.update(format!("blob {size}\0").as_bytes());
                Some(Self(blob))
            }
            _ => None,
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Adds all that is left of `input`. `on_read` hears of each piece, and can stop the work by failing.
    pub fn read(&mut self, mut input: impl Read, mut on_read: impl FnMut(u64) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = input.read(&mut buffer)? {
            self.update(&buffer[..count]);
            on_read(count as u64)?;
        }
        Ok(())
    }

    pub fn to_hex(&self) -> String {
        hex(self.0.clone().finish().as_ref())
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

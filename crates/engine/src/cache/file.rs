//! A saved prompt's file: a signature, its key, its scope, its ids, the decoder's state, and a checksum of all that.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::Path;

use bytemuck::{cast_slice, cast_slice_mut};
use promptd_model::{Decoder, Snapshot};
use twox_hash::XxHash3_128;

use super::{Scope, Scoped};

/// A file with another one is deleted at start.
const SIGNATURE: [u8; 8] = *b"prompt\x00\x02";
/// Also how often the work can be cancelled.
const BUFFER_BYTES: usize = 1 << 20;
/// A longer prompt is not saved.
pub const MAX_IDS: usize = 1 << 20;

pub struct Header {
    pub key: u128,
    pub scope: Scope,
    pub ids: Vec<u32>,
}

/// The checksum has not vouched for it yet.
pub fn read_header(path: &Path) -> io::Result<Header> {
    header(&mut BufReader::new(File::open(path)?))
}

/// `goes_on` is asked now and then, and ends the work with [`is_cancelled`] if it says no.
pub fn read(
    path: &Path,
    key: u128,
    Scoped { ids, scope }: Scoped<'_>,
    decoder: &dyn Decoder,
    goes_on: impl Fn() -> bool,
) -> io::Result<Snapshot> {
    let file = BufReader::with_capacity(BUFFER_BYTES, Cancellable { inner: File::open(path)?, goes_on });
    let mut input = Checksummed { inner: file, sum: XxHash3_128::new() };
    let found = header(&mut input)?;
    let snapshot = decoder.read_snapshot(&mut input)?;
    let sum = input.sum.finish_128();
    let is_sound =
        read_array(&mut input)? == sum.to_le_bytes() && (found.key, found.scope, &found.ids[..]) == (key, scope, ids);
    is_sound.then_some(snapshot).ok_or_else(damaged)
}

pub fn write(
    file: &File,
    key: u128,
    Scoped { ids, scope }: Scoped<'_>,
    state: &Snapshot,
    goes_on: impl Fn() -> bool,
) -> io::Result<()> {
    let file = BufWriter::with_capacity(BUFFER_BYTES, Cancellable { inner: file, goes_on });
    let mut out = Checksummed { inner: file, sum: XxHash3_128::new() };
    out.write_all(&SIGNATURE)?;
    out.write_all(&key.to_le_bytes())?;
    out.write_all(&scope.caller)?;
    out.write_all(&(scope.preamble as u32).to_le_bytes())?;
    out.write_all(&(ids.len() as u32).to_le_bytes())?;
    out.write_all(cast_slice(ids))?;
    state.write_to(&mut out)?;
    out.inner.write_all(&out.sum.finish_128().to_le_bytes())?;
    out.flush()
}

pub fn is_cancelled(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Cancelled>())
}

fn header(input: &mut impl Read) -> io::Result<Header> {
    if read_array(input)? != SIGNATURE {
        return Err(damaged());
    }
    let key = u128::from_le_bytes(read_array(input)?);
    let scope = Scope { caller: read_array(input)?, preamble: u32::from_le_bytes(read_array(input)?) as usize };
    let count = u32::from_le_bytes(read_array(input)?) as usize;
    let mut ids = (count <= MAX_IDS).then(|| vec![0; count]).ok_or_else(damaged)?;
    input.read_exact(cast_slice_mut(&mut ids))?;
    Ok(Header { key, scope, ids })
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it is damaged")
}

#[derive(Debug, thiserror::Error)]
#[error("the work was called off")]
struct Cancelled;

struct Cancellable<T, F> {
    inner: T,
    goes_on: F,
}

impl<T, F: Fn() -> bool> Cancellable<T, F> {
    fn checked(&mut self) -> io::Result<&mut T> {
        if (self.goes_on)() { Ok(&mut self.inner) } else { Err(io::Error::other(Cancelled)) }
    }
}

impl<T: Read, F: Fn() -> bool> Read for Cancellable<T, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.checked()?.read(buffer)
    }
}

impl<T: Write, F: Fn() -> bool> Write for Cancellable<T, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.checked()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

struct Checksummed<T> {
    inner: T,
    sum: XxHash3_128,
}

impl<T: Read> Read for Checksummed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&len| self.sum.write(&buffer[..len]))
    }
}

impl<T: Write> Write for Checksummed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&len| self.sum.write(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

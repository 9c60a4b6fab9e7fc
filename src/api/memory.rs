//! Accounting for the share of the memory budget that is set aside for requests.
//!
//! About half of it is for what is held for long: requests that wait or run, uploads, and replies that a transport
//! keeps. The rest is for parsing, which the transports' one thread does for one request at a time.
//!
//! Uploads are preemptible. When memory runs short, the least recently active go first, so a client that stalls holds
//! up nobody.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use promptd_util::lock;

use crate::api::{Error, ErrorKind};

const SHARE_BYTES: usize = promptd_board::REQUEST_BYTES as usize;
/// The most that may be held once a large request has been let in.
const LARGE_LIMIT: usize = SHARE_BYTES / 2;
/// The same for a small one, so that images cannot keep a short command out.
const SMALL_LIMIT: usize = LARGE_LIMIT + (8 << 20);
const SMALL_BYTES: usize = 64 << 10;

/// Clones share one account.
#[derive(Clone, Default)]
pub struct RequestMemory(Arc<Mutex<Account>>);

#[derive(Default)]
struct Account {
    reserved: usize,
    /// The least recently active first. They are kept here so that evicting one frees its memory at once.
    uploads: VecDeque<(u64, Vec<u8>)>,
    next_upload: u64,
}

/// Gives its bytes back when it is dropped.
pub struct Reservation {
    memory: RequestMemory,
    bytes: usize,
}

/// The buffer of a request that is still arriving.
pub struct Upload {
    memory: RequestMemory,
    id: u64,
}

impl RequestMemory {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation, Error> {
        let mut account = self.lock();
        account.make_room(bytes, if bytes <= SMALL_BYTES { SMALL_LIMIT } else { LARGE_LIMIT })?;
        account.reserved += bytes;
        Ok(Reservation { memory: self.clone(), bytes })
    }

    /// For a holder that has a limit of its own, and reports what it holds through [`Reservation::resize`].
    pub fn empty_reservation(&self) -> Reservation {
        Reservation { memory: self.clone(), bytes: 0 }
    }

    /// Makes room for `bytes` that will be freed again before the caller next yields.
    pub fn make_room_to_parse(&self, bytes: usize) -> Result<(), Error> {
        if bytes > SHARE_BYTES {
            let message =
                format!("The request has too many lists and objects to be parsed in {} MiB.", SHARE_BYTES >> 20);
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.lock().make_room(bytes, SHARE_BYTES)
    }

    pub fn begin_upload(&self) -> Upload {
        let mut account = self.lock();
        let id = account.next_upload;
        account.next_upload += 1;
        account.uploads.push_back((id, Vec::new()));
        Upload { memory: self.clone(), id }
    }

    /// What is reserved, and the uploads.
    pub fn held_bytes(&self) -> usize {
        let account = self.lock();
        account.reserved + account.uploads.iter().map(|(_, buffer)| buffer.capacity()).sum::<usize>()
    }

    fn lock(&self) -> MutexGuard<'_, Account> {
        lock(&self.0)
    }
}

impl Account {
    /// Evicts large uploads until `bytes` more fit under `limit`. Evicts none if that would not be enough.
    fn make_room(&mut self, bytes: usize, limit: usize) -> Result<(), Error> {
        let sizes = || self.uploads.iter().map(|(_, buffer)| buffer.capacity());
        let mut excess = (self.reserved + sizes().sum::<usize>() + bytes).saturating_sub(limit);
        if excess > sizes().filter(|size| *size > SMALL_BYTES).sum() {
            return Err(busy());
        }
        self.uploads.retain(|(_, buffer)| {
            let is_evicted = excess > 0 && buffer.capacity() > SMALL_BYTES;
            if is_evicted {
                excess = excess.saturating_sub(buffer.capacity());
            }
            !is_evicted
        });
        Ok(())
    }

    /// Fails if the upload has been evicted.
    fn take_upload(&mut self, id: u64) -> Result<Vec<u8>, Error> {
        let position = self.uploads.iter().position(|(other, _)| *other == id);
        position.and_then(|position| self.uploads.remove(position)).map(|(_, buffer)| buffer).ok_or_else(busy)
    }
}

impl Reservation {
    pub fn resize(&mut self, bytes: usize) {
        let mut account = self.memory.lock();
        account.reserved = account.reserved - self.bytes + bytes;
        self.bytes = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Upload {
    /// After an error the upload is of no more use.
    pub fn append(&mut self, piece: &[u8]) -> Result<(), Error> {
        let mut account = self.memory.lock();
        let mut buffer = account.take_upload(self.id)?;
        let needed = buffer.len() + piece.len();
        if needed > buffer.capacity() {
            // Growth by an eighth is still amortised, and wastes less of the share than doubling.
            let capacity = needed.max(buffer.capacity() + buffer.capacity() / 8);
            account.make_room(capacity, if capacity <= SMALL_BYTES { SHARE_BYTES } else { LARGE_LIMIT })?;
            buffer.reserve_exact(capacity - buffer.len());
        }
        buffer.extend_from_slice(piece);
        account.uploads.push_back((self.id, buffer));
        Ok(())
    }

    /// From here on the bytes count as part of the cost of parsing them.
    pub fn finish(self) -> Result<Vec<u8>, Error> {
        self.memory.lock().take_upload(self.id)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.memory.lock().uploads.retain(|(id, _)| *id != self.id);
    }
}

fn busy() -> Error {
    Error::new(ErrorKind::Busy, "Other requests take up the memory that this one needs; try again shortly.")
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn kind<T>(outcome: Result<T, Error>) -> Option<ErrorKind> {
        outcome.err().map(|error| error.kind)
    }

    #[test]
    fn large_requests_leave_room_for_small_ones_and_for_parsing() {
        let memory = RequestMemory::new();
        let large = memory.reserve(LARGE_LIMIT).unwrap();
        assert_eq!(kind(memory.reserve(SMALL_BYTES + 1)), Some(ErrorKind::Busy));
        let small: Vec<_> = std::iter::from_fn(|| memory.reserve(SMALL_BYTES).ok()).collect();
        assert_eq!(small.len(), 128);
        assert_eq!(kind(memory.make_room_to_parse(56 * MIB)), None);
        assert_eq!(kind(memory.make_room_to_parse(56 * MIB + 1)), Some(ErrorKind::Busy));
        drop((large, small));
        assert_eq!(kind(memory.make_room_to_parse(SHARE_BYTES)), None);
        assert_eq!(kind(memory.make_room_to_parse(SHARE_BYTES + 1)), Some(ErrorKind::TooLarge));
    }

    #[test]
    fn the_upload_that_has_been_still_longest_makes_room_unless_that_is_in_vain() {
        let memory = RequestMemory::new();
        let [small, resumed, stalled, recent] = [1, 16 * MIB, 16 * MIB, 16 * MIB].map(|bytes| {
            let mut upload = memory.begin_upload();
            upload.append(&vec![7; bytes]).unwrap();
            upload
        });
        let mut resumed = resumed;
        resumed.append(&[7]).unwrap();
        let _waiting = memory.reserve(20 * MIB).unwrap();
        assert_eq!(kind(memory.reserve(50 * MIB)), Some(ErrorKind::Busy));
        let lengths = [small, resumed, stalled, recent].map(|upload| upload.finish().ok().map(|bytes| bytes.len()));
        assert_eq!(lengths, [Some(1), Some(16 * MIB + 1), None, Some(16 * MIB)]);
    }
}

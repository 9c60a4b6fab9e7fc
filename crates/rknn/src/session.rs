//! One RKNN helper, with a typed call and a deadline for each request.

use std::borrow::Cow;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use promptd_npu::{Helper, HelperError, Launch, Lock, Program};
use promptd_npu_helper::Vendor;
use promptd_npu_helper::rknn::protocol::{Reply, Request};
use promptd_npu_helper::shared::Shared;

use super::plan::Limit;
use super::{Call, Cut, Failure, LANES, Method, NAME, Run, Station, Versions};

/// For loading the library, making contexts and uploading. Pinning pages can mean waiting for reclaim, and the driver
/// waits six seconds for a domain.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(20);

/// For a matmul, which takes milliseconds on a board. The CPU has redone it before the driver gives up, at six seconds.
const MATMUL_TIMEOUT: Duration = Duration::from_secs(3);

/// A large matmul gets more time, at this many multiply-adds a second. One core is reported to do 700 billion.
const SLOWEST_RATE: f64 = 1e9;

/// How long the answer for a single row is polled for before sleeping. A wake-up is reported to cost 0.1 ms, and such a
/// matmul takes only a few times that. Larger ones leave the core to the helper's copies.
const SPIN: Duration = Duration::from_millis(1);

/// The kernel takes back whatever a killed helper held, so there is little to wait for.
const GRACE: Duration = Duration::from_secs(2);

/// The most parts in one message.
pub const MAX_PARTS: usize = u64::BITS as usize;

/// How to reach the NPU.
#[derive(Clone, Debug)]
pub struct Settings {
    pub program: Program,
    pub library: PathBuf,
    /// The cores to try.
    pub cores: Vec<u8>,
    /// How many IOMMU domains may be used.
    pub domains: u8,
    /// What to lock, to be the NPU's one owner.
    pub lock: PathBuf,
    /// Where the helper's threads run.
    pub cpus: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The helper is fine, and refused or failed one request.
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Helper(#[from] HelperError),
    #[error("the helper answered out of turn")]
    OutOfTurn,
    #[error("cannot make shared memory: {0}")]
    Shared(io::Error),
}

/// Reads a failure as a lack of some resource.
pub trait Exhaustion {
    /// What ran out, if errno says so. A bind's ENOMEM does not: it is reported for address space too.
    fn limit(&self) -> Option<Limit>;

    /// Whether another domain might have room, as address space ran out or something unnamed did.
    fn may_be_address_space(&self) -> bool;
}

impl Exhaustion for Failure {
    fn limit(&self) -> Option<Limit> {
        use nix::libc::{EFAULT, EMFILE, ENFILE, ENOMEM};
        match *self {
            Self::Call { call: Call::Create | Call::Allocate | Call::Bind, errno: EFAULT, .. } => {
                Some(Limit::AddressSpace)
            }
            Self::Call { call: Call::Create | Call::Allocate, errno: ENOMEM, .. } => Some(Limit::Ram),
            Self::Call { errno: EMFILE | ENFILE, .. } => Some(Limit::Descriptors),
            _ => None,
        }
    }

    fn may_be_address_space(&self) -> bool {
        let unnamed = matches!(self, Self::Call { code: None | Some(-4), .. });
        self.limit().map_or(unnamed, |limit| limit == Limit::AddressSpace)
    }
}

#[derive(Debug)]
pub struct Session {
    helper: Helper,
    shared: Shared,
    /// For each lane, a bit for each part that is still to be answered.
    awaited: [u64; LANES],
    /// Whether the last message was for a single row.
    spins: bool,
}

impl Session {
    /// Starts a helper with a page of shared memory. No vendor code runs until [`Session::load`].
    pub fn start(settings: &Settings, lock: Option<Lock>) -> Result<Self, Error> {
        let Settings { program, cpus, .. } = settings.clone();
        let launch = Launch { program, device: NAME.into(), vendor: Vendor::Rknn, grace: GRACE, cpus };
        let shared = Shared::create(1).map_err(Error::Shared)?;
        Ok(Self { helper: Helper::start(&launch, lock)?, shared, awaited: [0; LANES], spins: false })
    }

    pub fn helper(&self) -> &Helper {
        &self.helper
    }

    pub fn shared(&self) -> &[u8] {
        self.shared.bytes()
    }

    pub fn shared_mut(&mut self) -> &mut [u8] {
        self.shared.bytes_mut()
    }

    pub fn load(&mut self, settings: &Settings) -> Result<(), Error> {
        self.call(&Request::Load { library: settings.library.clone() }).and_then(done)
    }

    /// Replaces the shared memory with a new area of this size.
    pub fn share(&mut self, bytes: usize) -> Result<(), Error> {
        self.shared = Shared::create(bytes).map_err(Error::Shared)?;
        done(self.helper.call(&Request::Share, &[self.shared.as_fd()], SET_UP_TIMEOUT)?)
    }

    pub fn set_method(&mut self, method: Method) -> Result<(), Error> {
        self.call(&Request::Use(method)).and_then(done)
    }

    pub fn prepare(&mut self, domain: u8, stations: &[Station]) -> Result<(), Error> {
        self.call(&Request::Prepare { domain, stations: Cow::Borrowed(stations) }).and_then(done)
    }

    pub fn close(&mut self, domain: u8) -> Result<(), Error> {
        self.call(&Request::Close { domain }).and_then(done)
    }

    pub fn versions(&mut self, domain: u8) -> Result<Option<Versions>, Error> {
        match self.call(&Request::Versions { domain })? {
            Reply::Versions(versions) => Ok(versions),
            other => Err(unexpected(other)),
        }
    }

    /// Makes a piece of what is at the start of shared memory, and returns its number.
    pub fn upload(&mut self, domain: u8, cut: Cut) -> Result<usize, Error> {
        match self.call(&Request::Upload { domain, cut })? {
            Reply::Uploaded(piece) => Ok(piece),
            other => Err(unexpected(other)),
        }
    }

    pub fn discard(&mut self, domain: u8, first: usize) -> Result<(), Error> {
        self.call(&Request::Discard { domain, first }).and_then(done)
    }

    /// Starts `runs` on an idle lane. Their parts must count up from 0, and stay below [`MAX_PARTS`].
    pub fn submit(&mut self, domain: u8, lane: usize, rows: usize, runs: &[Run]) -> Result<(), Error> {
        let parts = runs.last().map_or(0, |run| run.part + 1);
        self.awaited[lane] = runs.iter().fold(0, |bits, run| bits | 1 << run.part);
        self.spins = rows == 1;
        let request = Request::Matmul { domain, lane: lane as u8, rows, parts, runs: Cow::Borrowed(runs) };
        Ok(self.helper.send(&request, &[], MATMUL_TIMEOUT)?)
    }

    pub fn is_idle(&self, lane: usize) -> bool {
        self.awaited[lane] == 0
    }

    /// Waits until a part ends, and returns its lane and number. The largest part has `multiply_adds`.
    pub fn next_part(&mut self, multiply_adds: u64) -> Result<(usize, usize), Error> {
        if self.spins {
            let end = Instant::now() + SPIN;
            while !self.helper.has_message(Duration::ZERO) && Instant::now() < end {
                thread::yield_now();
            }
        }
        let limit = MATMUL_TIMEOUT + Duration::from_secs_f64(multiply_adds as f64 / SLOWEST_RATE);
        let (lane, part, result) = match self.helper.receive(limit)? {
            Reply::Part { lane, part, result } => (usize::from(lane), part, result),
            other => return Err(unexpected(other)),
        };
        match self.awaited.get_mut(lane) {
            Some(bits) if part < MAX_PARTS && *bits >> part & 1 == 1 => *bits ^= 1 << part,
            _ => return Err(Error::OutOfTurn),
        }
        result?;
        Ok((lane, part))
    }

    /// Waits out whatever is still running, so that the next request finds the device idle and in no domain.
    pub fn drain(&mut self, multiply_adds: u64) -> Result<(), Error> {
        while self.awaited != [0; LANES] {
            match self.next_part(multiply_adds) {
                Ok(_) | Err(Error::Failed(Failure::Call { .. })) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn call(&mut self, request: &Request<'_>) -> Result<Reply, Error> {
        Ok(self.helper.call(request, &[], SET_UP_TIMEOUT)?)
    }
}

fn done(reply: Reply) -> Result<(), Error> {
    if matches!(reply, Reply::Done) { Ok(()) } else { Err(unexpected(reply)) }
}

fn unexpected(reply: Reply) -> Error {
    if let Reply::Failed(failure) = reply { failure.into() } else { Error::OutOfTurn }
}

//! One RKNN helper, with a typed call and a deadline for each request.

use std::borrow::Cow;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use promptd_npu::{Helper, HelperError, Launch, Lock, Program};
use promptd_npu_helper::Vendor;
use promptd_npu_helper::rknn::mapping;
use promptd_npu_helper::rknn::protocol::{CORES, Reply, Request};
use promptd_npu_helper::shared::Shared;

use super::buffers::{InputBuffer, ResultBuffer};
use super::{ContextKey, Cut, Failure, Method, NAME, Role, Run, Versions, rates};

/// For loading the library, making contexts and uploading. Pinning pages can mean waiting for reclaim, and the driver
/// waits six seconds for a domain.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(20);

/// For a matmul, which takes milliseconds on a board. The CPU has redone it before the driver gives up, at six seconds.
const MATMUL_TIMEOUT: Duration = Duration::from_secs(3);

/// A large matmul gets more time, at this many multiply-adds a second. One core is reported to do 700 billion.
const SLOWEST_RATE: f64 = 1e9;

/// How long the answer for a single row is polled for before sleeping. A wake-up is reported to cost 0.1 ms, and such a
/// matmul takes only a few times that. Larger ones leave the core to the helper's syncs.
const SPIN: Duration = Duration::from_millis(1);

/// The kernel takes back whatever a killed helper held, so there is little to wait for.
const GRACE: Duration = Duration::from_secs(2);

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

/// How a session drives the library, reaches its buffers and waits for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Manner {
    pub method: Method,
    /// It applies to the buffers that are made from now on.
    pub shares_buffers: bool,
    pub polls: bool,
}

/// Names one message of runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(u64);

/// What the runs so far have cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    /// By the helper, between the daemon's memory and the library's.
    pub copied_bytes: u64,
    /// For each core.
    predicted: [Duration; CORES],
}

impl Meter {
    /// How long the busiest core should have taken.
    pub fn predicted(&self) -> Duration {
        self.predicted.into_iter().max().unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Session {
    helper: Helper,
    /// What pieces are uploaded from.
    staging: Option<Shared>,
    manner: Manner,
    /// How many buffers the helper has.
    buffers: usize,
    /// The unanswered messages, each with its multiply-adds.
    pending: Vec<(Ticket, f64)>,
    last_ticket: Ticket,
    /// Whether the last message was for a single row.
    is_decoding: bool,
    is_lost: bool,
    pub meter: Meter,
}

impl Session {
    /// No vendor code runs until [`Session::load`].
    pub fn start(settings: &Settings, lock: Option<Lock>) -> Result<Self, Error> {
        let Settings { program, cpus, .. } = settings.clone();
        let launch = Launch { program, device: NAME.into(), vendor: Vendor::Rknn, grace: GRACE, cpus };
        Ok(Self {
            helper: Helper::start(&launch, lock)?,
            staging: None,
            manner: Manner::default(),
            buffers: 0,
            pending: Vec::new(),
            last_ticket: Ticket::default(),
            is_decoding: false,
            is_lost: false,
            meter: Meter::default(),
        })
    }

    pub fn helper(&self) -> &Helper {
        &self.helper
    }

    /// Whether the helper has died, hung or answered out of turn.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn shares_buffers(&self) -> bool {
        self.manner.shares_buffers
    }

    pub fn load(&mut self, settings: &Settings) -> Result<(), Error> {
        self.order(&Request::Load { library: settings.library.clone() })
    }

    pub fn adopt(&mut self, manner: Manner) -> Result<(), Error> {
        self.manner = manner;
        self.order(&Request::Use(manner.method))
    }

    pub fn prepare(&mut self, domain: u8, contexts: &[ContextKey]) -> Result<(), Error> {
        self.order(&Request::Prepare { domain, contexts: Cow::Borrowed(contexts) })
    }

    pub fn versions(&mut self, domain: u8) -> Result<Option<Versions>, Error> {
        self.send(&Request::Versions { domain }, &[], SET_UP_TIMEOUT)?;
        match self.receive(SET_UP_TIMEOUT)?.0 {
            Reply::Versions(versions) => Ok(versions),
            other => Err(self.unexpected(other)),
        }
    }

    /// Where to write the piece that is uploaded next.
    pub fn stage(&mut self, cut: Cut) -> Result<&mut [u8], Error> {
        let bytes = cut.k * cut.n;
        let staging = match self.staging.take().filter(|staging| staging.bytes().len() >= bytes) {
            Some(staging) => staging,
            None => {
                let staging = Shared::create(bytes).map_err(Error::Shared)?;
                self.send(&Request::Stage, &[staging.as_fd()], SET_UP_TIMEOUT)?;
                self.expect_done()?;
                staging
            }
        };
        Ok(&mut self.staging.insert(staging).bytes_mut()[..bytes])
    }

    /// Makes a buffer of what was staged, and returns its number.
    pub fn upload(&mut self, domain: u8, cut: Cut) -> Result<usize, Error> {
        self.send(&Request::Upload { domain, cut }, &[], SET_UP_TIMEOUT)?;
        self.expect_buffer().map(|(number, ..)| number)
    }

    pub fn input(&mut self, domain: u8, bytes: usize) -> Result<InputBuffer, Error> {
        let (number, map) = self.allocate(domain, Role::Input, bytes, mapping::writable)?;
        Ok(InputBuffer { number, map })
    }

    pub fn result(&mut self, domain: u8, core: u8, bytes: usize) -> Result<ResultBuffer, Error> {
        let (number, map) = self.allocate(domain, Role::Result { core }, bytes, mapping::read_only)?;
        Ok(ResultBuffer { number, map })
    }

    /// Maps the library's own buffer, or else a bounce buffer that the helper copies through.
    fn allocate<M>(
        &mut self,
        domain: u8,
        role: Role,
        bytes: usize,
        map: fn(BorrowedFd<'_>, u64, usize) -> io::Result<M>,
    ) -> Result<(usize, M), Error> {
        let bounce = (!self.manner.shares_buffers).then(|| Shared::create(bytes)).transpose().map_err(Error::Shared)?;
        let bounce = bounce.as_ref().map(AsFd::as_fd);
        self.send(&Request::Allocate { domain, role, bytes }, bounce.as_slice(), SET_UP_TIMEOUT)?;
        let (number, offset, exported) = self.expect_buffer()?;
        let mapped = match (bounce, exported) {
            (Some(bounce), _) => map(bounce, 0, bytes).map_err(Error::Shared)?,
            (None, Some(exported)) => {
                map(exported.as_fd(), offset, bytes).map_err(|error| Failure::Export(error.to_string()))?
            }
            (None, None) => return Err(Failure::Export("no descriptor arrived".into()).into()),
        };
        Ok((number, mapped))
    }

    /// Runs `build`, and frees the buffers that it made if the helper has refused any part of it.
    pub fn all_or_none<T, E>(&mut self, build: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<Result<T, E>, Error> {
        let first = self.buffers;
        let built = build(self);
        if built.is_err() && !self.is_lost && self.buffers > first {
            self.buffers = first;
            self.order(&Request::Discard { first })?;
        }
        Ok(built)
    }

    /// Frees all that is on the device.
    pub fn close(&mut self) -> Result<(), Error> {
        self.drain()?;
        self.buffers = 0;
        self.order(&Request::Close)
    }

    /// Queues `runs`, of which there is at least one. `written` are the inputs that have changed since the last message.
    pub fn submit(&mut self, domain: u8, written: &[usize], runs: &[Run]) -> Result<Ticket, Error> {
        self.last_ticket.0 += 1;
        self.pending.push((self.last_ticket, runs.iter().map(|run| rates::multiply_adds(run.context)).sum()));
        for &Run { context, .. } in runs {
            self.meter.predicted[usize::from(context.cut.core) % CORES] += rates::predict(context);
            self.is_decoding = context.rows == 1;
        }
        let request =
            Request::Submit { domain, ticket: self.last_ticket.0, written: written.into(), runs: runs.into() };
        self.send(&request, &[], MATMUL_TIMEOUT).map(|()| self.last_ticket)
    }

    /// Waits until a message's results can be read. A failure of any message meanwhile ends the wait.
    pub fn wait(&mut self, ticket: Ticket) -> Result<(), Error> {
        while self.pending.iter().any(|&(pending, _)| pending == ticket) {
            self.next_answer()?;
        }
        Ok(())
    }

    /// Waits out whatever is still running, so that the next op finds the device idle and in no domain.
    pub fn drain(&mut self) -> Result<(), Error> {
        while !self.pending.is_empty() {
            match self.next_answer() {
                Ok(()) | Err(Error::Failed(Failure::Call { .. })) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn next_answer(&mut self) -> Result<(), Error> {
        if self.manner.polls && self.is_decoding {
            let end = Instant::now() + SPIN;
            while !self.helper.has_message(Duration::ZERO) && Instant::now() < end {
                thread::yield_now();
            }
        }
        let largest = self.pending.iter().fold(0.0, |largest, &(_, multiply_adds)| multiply_adds.max(largest));
        let reply = self.receive(MATMUL_TIMEOUT + Duration::from_secs_f64(largest / SLOWEST_RATE))?.0;
        if let Reply::Ran { ticket, copied, result } = &reply
            && let Some(index) = self.pending.iter().position(|(pending, _)| pending.0 == *ticket)
        {
            self.pending.swap_remove(index);
            self.meter.copied_bytes = self.meter.copied_bytes.saturating_add(*copied);
            return Ok(result.clone()?);
        }
        self.is_lost = true;
        Err(Error::OutOfTurn)
    }

    fn order(&mut self, request: &Request<'_>) -> Result<(), Error> {
        self.send(request, &[], SET_UP_TIMEOUT)?;
        self.expect_done()
    }

    fn expect_done(&mut self) -> Result<(), Error> {
        match self.receive(SET_UP_TIMEOUT)?.0 {
            Reply::Done => Ok(()),
            other => Err(self.unexpected(other)),
        }
    }

    /// Its number, and its offset in the descriptor that came with it.
    fn expect_buffer(&mut self) -> Result<(usize, u64, Option<OwnedFd>), Error> {
        match self.receive(SET_UP_TIMEOUT)? {
            (Reply::Buffer { number, offset }, mut descriptors) => {
                self.buffers += 1;
                Ok((number, offset, descriptors.pop()))
            }
            (other, _) => Err(self.unexpected(other)),
        }
    }

    fn send(&mut self, request: &Request<'_>, attached: &[BorrowedFd<'_>], limit: Duration) -> Result<(), Error> {
        Ok(self.helper.send(request, attached, limit).inspect_err(|_| self.is_lost = true)?)
    }

    fn receive(&mut self, limit: Duration) -> Result<(Reply, Vec<OwnedFd>), Error> {
        Ok(self.helper.receive_attached(limit).inspect_err(|_| self.is_lost = true)?)
    }

    fn unexpected(&mut self, reply: Reply) -> Error {
        if let Reply::Failed(failure) = reply {
            return failure.into();
        }
        self.is_lost = true;
        Error::OutOfTurn
    }
}
